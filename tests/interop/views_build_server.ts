// The server of views_build_test.ts. Its views take small batches, so that a small table's build has many steps.
// Usage: views_build_server.ts KV_FILE PORT
import { openWith } from "../../actors/api/open.ts";
import { createHandler } from "../../mod.ts";

const [kv, port] = Deno.args;
const db = await openWith({ kv }, { tuning: { viewBatchChanges: 4000 } });
Deno.serve({ hostname: "127.0.0.1", port: Number(port) }, createHandler(db, { token: Deno.env.get("ADMIN_TOKEN") }));
