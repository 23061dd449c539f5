// Three real servers on one KV add to the same counters, while each is killed again and again.
import { assert } from "../support/assert.ts";
import { checkOffsets, startCluster } from "./cluster.ts";
import { equal } from "./support.ts";

const COUNTERS = [0, 1, 2, 3, 4, 5, 6, 7];

export const COUNTERS_TABLE = {
  name: "counters",
  columns: { id: "int32", total: "int32" },
  primaryKey: ["id"],
  buckets: 3,
  merge: { engine: "aggregate", functions: { total: "sum" } },
};

/** Returns how many calls were acknowledged, were in doubt, and turned out to have landed. */
export async function crashDrill({ options, kills, callsPerKill, callers = 6 }) {
  await using cluster = await startCluster(options);
  await cluster.clients()[0].createTable(COUNTERS_TABLE);
  const tally = { acknowledged: 0, duplicates: 0 };
  const onAnyServer = (action) => cluster.onAnyServer((db) => action(db.table("counters")));

  const acknowledged = COUNTERS.map(() => 0);
  async function caller(name) {
    for (let call = 0; cluster.going; call++) {
      const ids = COUNTERS.filter((id) => (id + call + name) % 3 !== 0);
      const rows = ids.map((id) => ({ id, total: 1 }));
      const send = () => onAnyServer((table) => table.upsert(rows, { idempotencyKey: `${name}-${call}` }));
      const { duplicate } = await send();
      // Few kills fall between a commit and its reply, so some replies are treated as lost.
      if (call % 4 === 0) equal((await send()).duplicate, true);
      for (const id of ids) acknowledged[id]++;
      tally.acknowledged++;
      if (duplicate) tally.duplicates++;
      const floor = [...acknowledged];
      for (const row of await onAnyServer((table) => table.getMany(ids.map((id) => ({ id }))))) {
        assert(row.total >= floor[row.id], `a stale read: ${row.total}, after ${floor[row.id]} were acknowledged`);
      }
    }
  }

  const { changes, read: readFeed } = cluster.feedOf("counters");
  await cluster.run([
    cluster.killInTurn({ kills, callsPerKill, calls: () => tally.acknowledged }),
    cluster.repeat(readFeed),
    cluster.repeat(() => onAnyServer((table) => table.maintain({ budgetMs: 50 }))),
    ...Array.from({ length: callers }, (_, name) => caller(name)),
  ]);

  const totals = COUNTERS.map((id) => ({ id, total: acknowledged[id] }));
  for (const db of cluster.clients()) equal(await Array.fromAsync(db.table("counters").scan()), totals);
  await readFeed();
  const countUp = (length) => Array.from({ length }, (_, index) => index + 1);
  for (const { id, total } of totals) {
    equal(changes.filter(({ after }) => after.id === id).map(({ after }) => after.total), countUp(total));
  }
  checkOffsets(changes);
  assert(cluster.inDoubt > 0, "no call met a killed server");
  return { ...tally, inDoubt: cluster.inDoubt };
}
