// Erases if asked to, and does upkeep, on the KV file in its folder. It is killed as its nth commit lands.
import { open } from "../../mod.ts";

const [nth, where] = Deno.args;
const file = await Deno.openKv("freshet.db");
const atomic = file.atomic.bind(file);
let commits = 0;
file.atomic = () => {
  const operation = atomic();
  const commit = operation.commit.bind(operation);
  operation.commit = async () => {
    const result = await commit();
    if (++commits === Number(nth)) Deno.kill(Deno.pid, "SIGKILL");
    return result;
  };
  return operation;
};
await using db = await open({ kv: file, lake: "lake", graceMs: 0, upkeep: false });
if (where) await db.table("t").erase(JSON.parse(where));
console.log(JSON.stringify(await db.maintain()));
