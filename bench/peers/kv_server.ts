// The barest HTTP server that stores a posted row in Deno KV. Its arguments are a port and a folder.
import { LOOPBACK } from "../harness/processes.ts";
import { PlainKv } from "./plain_kv.ts";

const [port, folder] = Deno.args;
const plain = await PlainKv.open(folder);

Deno.serve({ hostname: LOOPBACK, port: Number(port) }, async (request: Request): Promise<Response> => {
  if (request.method === "GET") return Response.json(await plain.tally("log"));
  const row = await request.json();
  // Stored under its idempotency key, a repeated row overwrites itself.
  if (!request.url.endsWith("/discard")) await plain.kv.set(["log", request.headers.get("idempotency-key")!], row);
  return Response.json({ rows: 1 });
});
