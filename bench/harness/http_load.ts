// A load generator light enough to share two cores with the server: requests made beforehand, on raw sockets.
import { Buffer } from "node:buffer";
import { LOOPBACK } from "./processes.ts";
import { check, inParallel, secondsOf } from "./suite.ts";

const REPLY_BYTES_MAX = 16_384;
const CONTENT_LENGTH = /\r\ncontent-length: *(\d+)/i;

export async function connectTo(port: number): Promise<Deno.TcpConn> {
  const connection = await Deno.connect({ hostname: LOOPBACK, port });
  connection.setNoDelay(true);
  return connection;
}

export async function writeAll(connection: Deno.Conn, bytes: Uint8Array): Promise<void> {
  let written = await connection.write(bytes);
  while (written < bytes.length) written += await connection.write(bytes.subarray(written));
}

export function encodePost(port: number, path: string, headers: Record<string, string>, body: Uint8Array): Uint8Array {
  const lines = Object.entries({ host: `${LOOPBACK}:${port}`, "content-length": body.length, ...headers })
    .map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.concat([Buffer.from(`POST ${path} HTTP/1.1\r\n${lines.join("")}\r\n`), body]);
}

/** Reads one reply, which must be a 200 that states its length. */
async function readReply(connection: Deno.Conn, buffer: Buffer): Promise<void> {
  for (let filled = 0;;) {
    const count = await connection.read(filled === 0 ? buffer : buffer.subarray(filled));
    check(count, "the server closed a connection, or sent too long a reply");
    filled += count;
    const text = buffer.toString("latin1", 0, filled);
    const headEnd = text.indexOf("\r\n\r\n");
    if (headEnd < 0) continue;
    const length = CONTENT_LENGTH.exec(text);
    if (length && filled < headEnd + 4 + Number(length[1])) continue;
    if (length && text.startsWith("HTTP/1.1 200")) return;
    check(false, `the server replied ${text}`);
  }
}

/** Sends every request over keep-alive connections, each of which waits for its reply, and returns the seconds. */
export async function sendAll(port: number, connectionCount: number, requests: readonly Uint8Array[]): Promise<number> {
  const connections = await Promise.all(Array.from({ length: connectionCount }, () => connectTo(port)));
  const buffers = connections.map(() => Buffer.alloc(REPLY_BYTES_MAX));
  try {
    return await secondsOf(() =>
      inParallel(connectionCount, requests.length, async (index, caller) => {
        await writeAll(connections[caller], requests[index]);
        await readReply(connections[caller], buffers[caller]);
      })
    );
  } finally {
    for (const connection of connections) connection.close();
  }
}
