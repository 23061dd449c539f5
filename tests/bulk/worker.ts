// A bulk worker in a process of its own. It reads its task from stdin, writes the buckets it owns, and prints its message.
import { open } from "../../actors/api/open.ts";
import { bucketOf } from "../../actors/bulk/bucket_of.ts";
import { staged } from "./support.ts";

const { kv, plan, rows, worker, workers } = await new Response(Deno.stdin.readable).json();
await using db = await open({ kv, upkeep: false });
const own = rows.filter((row) => bucketOf(plan, row).bucket % workers === worker);
console.log(JSON.stringify(await staged(db.table("sales"), plan, own)));
