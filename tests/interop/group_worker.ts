// A worker of the group "counters", which notes each change that it handles in a file that all the workers share.
// Arguments: its name, and a server's URL or a KV file.
import { connect, open } from "../../mod.ts";

const [name, place] = Deno.args;
await using db = place.startsWith("http:") ? connect(place) : await open({ kv: place });

/** One write in append mode, so the file's order is the order in which all the processes got here. */
function note(entry: object) {
  Deno.writeTextFileSync("handled.jsonl", `${JSON.stringify({ worker: name, ...entry })}\n`, { append: true });
}

const options = { group: "counters", from: "earliest", deadLetter: "failed", leaseMs: 1500, concurrency: 4 };
await db.table("counts").consume(options, async ({ after: { key, n, poison } }) => {
  await new Promise((resolve) => setTimeout(resolve, 5));
  note({ key, n, poison });
  if (poison) throw new RangeError(`cannot count ${key}`);
});
