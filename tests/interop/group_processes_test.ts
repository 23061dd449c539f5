// A consumer group of real worker processes, which are killed under live writes.
import { connect, open } from "../../mod.ts";
import { eventually, jsonLines, ROOT, Sandbox } from "../cli/harness.ts";
import { pause } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { pathOf } from "./programs.ts";

const WORKER = [Deno.execPath(), "run", "-A", "--no-check", "-c", `${ROOT}deno.json`, pathOf("group_worker.ts")];
const KEYS = Array.from({ length: 40 }, (_, n) => `key-${n}`);
const COUNTS = {
  name: "counts",
  columns: { key: "string", n: "int32", poison: "boolean?" },
  primaryKey: ["key"],
  buckets: 2,
};

/** Counts every key up from 1, a round at a time. `stop` returns the last count. */
function startWriter(counts) {
  let [n, isStopped] = [0, false];
  const writing = (async () => {
    while (!isStopped) {
      const rows = KEYS.map((key) => ({ key, n: n + 1 }));
      const mayRetry = (error) => error.code === "unavailable" ? false : Promise.reject(error);
      await eventually("a round is stored", () => counts.upsert(rows, { idempotencyKey: `${n}` }).catch(mayRetry));
      n++;
      await pause(100);
    }
    return n;
  })();
  const stop = () => (isStopped = true, writing);
  return { stop, [Symbol.asyncDispose]: stop };
}

/** A worker that takes a key over may go back and repeat changes. No worker may skip one, or go back by itself. */
function assertInOrder(handled, restarts: number) {
  for (const [key, entries] of Map.groupBy(handled, ({ key }) => key)) {
    let [highest, ownRepeats] = [0, 0];
    for (const [at, { worker, n }] of entries.entries()) {
      const previous = entries[at - 1];
      const around = `${key}: ${JSON.stringify(entries.slice(Math.max(0, at - 4), at + 2))}`;
      assert.ok(n <= highest + 1, `a change was skipped at ${around}`);
      if (worker === previous?.worker && n !== previous.n + 1) ownRepeats++;
      assert.ok(ownRepeats <= restarts, `a worker that kept its lease left the order at ${around}`);
      highest = Math.max(highest, n);
    }
  }
}

async function drill(t: Deno.TestContext, box: Sandbox, db, place: string, restartServer?: () => Promise<void>) {
  const counts = await db.createTable(COUNTS);
  box.write("handled.jsonl", "");
  const handled = () => jsonLines(box.read("handled.jsonl").replace(/[^\n]*$/, ""));
  const workers = new Map();
  const start = (name: string) => workers.set(name, box.start([...WORKER, name, place]));
  const group = async () => (await counts.describe()).groups?.[0];

  /** Waits until the group is these workers, and each of them handles new changes. */
  async function allAtWork() {
    const known = handled().length;
    await eventually(`${[...workers.keys()]} are at work`, async () => {
      for (const { stderr } of workers.values()) assert.doesNotMatch(stderr, /error/);
      const busy = new Set(handled().slice(known).map(({ worker }) => worker));
      return [...workers.keys()].every((name) => busy.has(name)) && (await group()).workers === workers.size;
    });
  }

  await using writer = startWriter(counts);

  await t.step("each worker that joins gets a share", async () => {
    for (const name of ["a", "b", "c"]) {
      start(name);
      await allAtWork();
    }
    await eventually("each has a fair part of the keys", () => {
      const owners = [...new Map(handled().map(({ key, worker }) => [key, worker])).values()];
      return ["a", "b", "c"].every((name) => owners.filter((owner) => owner === name).length >= KEYS.length / 8);
    });
  });

  await t.step("a poison change ends in the dead-letter table, and holds up only its own key", async () => {
    await counts.upsert({ key: "bad", n: 1, poison: true });
    await counts.upsert({ key: "bad", n: 2, poison: false });
    await eventually("its key goes on", () => handled().some(({ key, n }) => key === "bad" && n === 2));
    const letters = await Array.fromAsync(db.table("failed").scan());
    assert.deepEqual(letters.map(({ group, after, error, attempts }) => ({ group, after, error, attempts })), [
      {
        group: "counters",
        after: { key: "bad", n: 1, poison: true },
        error: "RangeError: cannot count bad",
        attempts: 5,
      },
    ]);
    const all = handled();
    const meanwhile = all.slice(all.findIndex(({ poison }) => poison), all.findLastIndex(({ poison }) => poison));
    assert.deepEqual(new Set(meanwhile.map(({ key }) => key)), new Set(["bad", ...KEYS]));
  });

  await t.step("the others take over from each worker that is killed", async () => {
    for (const name of ["a", "b", "c"]) {
      await workers.get(name).kill("SIGKILL");
      workers.delete(name);
      start(`${name}2`);
      await allAtWork();
    }
  });

  if (restartServer) {
    await t.step("the workers outlast a restart of the server", async () => {
      await restartServer();
      await allAtWork();
    });
  }

  await t.step("every change has been handled, each key's in order", async () => {
    const last = await writer.stop();
    const counted = () => handled().filter(({ key }) => key !== "bad");
    const distinct = () => new Set(counted().map(({ key, n }) => `${key} ${n}`)).size;
    await eventually("all are handled", () => distinct() === last * KEYS.length);
    await eventually("the group has no lag", async () => (await group()).lag.changes === 0);
    assertInOrder(counted(), restartServer ? 1 : 0);
    console.log(`${distinct()} changes, and ${counted().length - distinct()} repeats.`);
  });
}

Deno.test("a group of three clients of a server", async (t) => {
  await using box = new Sandbox();
  const { server, url } = await box.serve();
  await using db = connect(url);
  await drill(t, box, db, url, async () => {
    await server.kill("SIGKILL");
    // Longer than the workers' leases.
    await pause(2000);
    await box.serve(new URL(url).port);
  });
});

Deno.test("a group of three processes on one KV file", async (t) => {
  await using box = new Sandbox();
  await using db = await open({ kv: box.path("shared.db") });
  await drill(t, box, db, box.path("shared.db"));
});
