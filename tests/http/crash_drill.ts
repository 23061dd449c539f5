// Three real servers on one KV add to the same counters, while each is killed again and again.
import { connect } from "../../http/client/mod.ts";
import { assert } from "../support/assert.ts";
import { spawnServer } from "./processes.ts";
import { equal, pause } from "./support.ts";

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
  await using cleanUp = new AsyncDisposableStack();
  const start = () => cleanUp.use(spawnServer(options)).listening();
  const servers = await Promise.all([start(), start(), start()]);
  const clientOf = (server) => connect(server.url, { retries: 0 });
  await clientOf(servers[0]).createTable(COUNTERS_TABLE);
  const tally = { acknowledged: 0, inDoubt: 0, duplicates: 0 };
  let turn = 0;

  async function onAnyServer(action) {
    for (let attempt = 0;; attempt++) {
      try {
        return await action(clientOf(servers[turn++ % servers.length]).table("counters"));
      } catch (error) {
        const code = error.code === "partial" ? error.details.cause.code : error.code;
        if (code !== "unavailable" || attempt === 500) throw error;
        tally.inDoubt++;
        await pause(attempt);
      }
    }
  }

  const acknowledged = COUNTERS.map(() => 0);
  let going = true;
  async function caller(name) {
    for (let call = 0; going; call++) {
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

  const changes = [];
  let from = "earliest";
  const readFeed = () =>
    onAnyServer(async (table) => {
      for await (const page of table.changes({ from })) {
        changes.push(...page.changes);
        from = page.cursor;
      }
    });

  async function repeat(action) {
    for (; going; await pause(50)) await action();
  }

  async function killer() {
    for (let kill = 0; kill < kills && going; kill++) {
      for (const target = tally.acknowledged + callsPerKill; going && tally.acknowledged < target;) await pause(5);
      const victim = kill % servers.length;
      equal((await servers[victim].stop("SIGKILL")).signal, "SIGKILL");
      servers[victim] = await start();
    }
  }

  const upkeep = () => onAnyServer((table) => table.maintain({ budgetMs: 50 }));
  const workers = [
    killer(),
    repeat(readFeed),
    repeat(upkeep),
    ...Array.from({ length: callers }, (_, name) => caller(name)),
  ];
  const outcomes = await Promise.allSettled(workers.map((worker) => worker.finally(() => going = false)));
  for (const { status, reason } of outcomes) if (status === "rejected") throw reason;

  const totals = COUNTERS.map((id) => ({ id, total: acknowledged[id] }));
  for (const server of servers) equal(await Array.fromAsync(clientOf(server).table("counters").scan()), totals);
  await readFeed();
  const countUp = (length, first) => Array.from({ length }, (_, index) => first + index);
  for (const { id, total } of totals) {
    equal(changes.filter(({ after }) => after.id === id).map(({ after }) => after.total), countUp(total, 1));
  }
  for (const inBucket of Map.groupBy(changes, ({ bucket }) => bucket).values()) {
    equal(inBucket.map(({ offset }) => offset), countUp(inBucket.length, 0));
  }
  assert(tally.inDoubt > 0, "no call met a killed server");
  return tally;
}
