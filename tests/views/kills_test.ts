// Every process is killed after each commit of a view's work in turn, and a cold one must bring the view level.
import { range } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { scan, Site } from "../support/site.ts";

const TINY = { viewBatchChanges: 9, viewPieceValues: 4, viewNodeValues: 4 };
/** Whoever takes over has other settings, and must still finish the open batch as it was begun. */
const OTHER = { viewBatchChanges: 50, viewPieceValues: 3, viewNodeValues: 6 };
const QUERY = { groupBy: ["g"], select: { rows: "count()", most: "max(n)", kinds: "countDistinct(n)", sum: "sum(x)" } };

const rowsOf = (count, shift) =>
  range(count).map((id) => ({ p: id % 2, id, g: id % 7 === 0 ? null : id % 2, n: (id * shift) % 13, x: id / 10 }));

Deno.test("a view that is killed after any commit of a build, of updates or of an overwrite ends up level", async () => {
  const site = new Site();
  const db = await site.open(TINY);
  const table = await db.createTable({
    name: "t",
    columns: { p: "int32", id: "int32", g: "int32?", n: "int32", x: "float64" },
    primaryKey: ["p", "id"],
    partitionBy: ["p"],
  });
  await table.upsert(rowsOf(20, 1));
  const view = await table.createView({ name: "v", buckets: 2, ...QUERY });
  await table.upsert(rowsOf(12, 5));
  await table.delete(rowsOf(20, 1).slice(15));
  await table.load(rowsOf(14, 3).filter(({ p }) => p === 1), { mode: "overwrite" });
  const first = site.commits;
  await view.catchUp();
  const right = await table.aggregate(QUERY);
  assert(site.commits - first > 40, `${site.commits - first} commits`);
  for (let commits = first; commits <= site.commits; commits++) {
    const cold = (await site.killedAfter(commits).open(OTHER)).table("v");
    if (commits % 3 === 0) await cold.rescale({ buckets: 3 });
    await cold.catchUp();
    assert.deepEqual(await scan(cold), right, `after commit ${commits - first}`);
  }
});
