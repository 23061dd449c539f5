// Three real servers on one KV, which are killed in turn while callers go to any of them.
import { connect } from "../../http/client/mod.ts";
import { assert } from "../support/assert.ts";
import { spawnServer } from "./processes.ts";
import { equal, pause } from "./support.ts";

export async function startCluster(options) {
  const cleanUp = new AsyncDisposableStack();
  const start = () => cleanUp.use(spawnServer(options)).listening();
  const servers = await Promise.all([start(), start(), start()]).catch(async (error) => {
    await cleanUp.disposeAsync();
    throw error;
  });
  const clientOf = (server) => connect(server.url, { retries: 0 });
  let turn = 0;

  const cluster = {
    /** False once any worker of `run` has ended. */
    going: true,
    /** How many attempts ended in `unavailable`. */
    inDoubt: 0,
    clients: () => servers.map(clientOf),

    /** Gives `action` a client of one server after another, until it is not `unavailable`. */
    async onAnyServer(action) {
      for (let attempt = 0;; attempt++) {
        try {
          return await action(clientOf(servers[turn++ % servers.length]));
        } catch (error) {
          const code = error.code === "partial" ? error.details.cause.code : error.code;
          if (code !== "unavailable" || attempt === 500) throw error;
          cluster.inDoubt++;
          await pause(attempt);
        }
      }
    },

    /** A table's feed. Each `read` adds to `changes`, from where the last one stopped. */
    feedOf(name) {
      const changes = [];
      let from = "earliest";
      const read = () =>
        cluster.onAnyServer(async (db) => {
          for await (const page of db.table(name).changes({ from })) {
            changes.push(...page.changes);
            from = page.cursor;
          }
        });
      return { changes, read };
    },

    async repeat(action, pauseMs = 50) {
      for (; cluster.going; await pause(pauseMs)) await action();
    },

    /** Kills and replaces a server each time that `calls()` has grown by `callsPerKill`. */
    async killInTurn({ kills, callsPerKill, calls }) {
      for (let kill = 0; kill < kills && cluster.going; kill++) {
        for (const target = calls() + callsPerKill; cluster.going && calls() < target;) await pause(5);
        if (!cluster.going) return;
        await cluster.replace(kill % servers.length);
      }
    },

    /** Kills a server and starts another in its place. `whileDead` runs in between. */
    async replace(victim, whileDead = () => {}) {
      equal((await servers[victim].stop("SIGKILL")).signal, "SIGKILL");
      await whileDead();
      servers[victim] = await start();
    },

    /** The first worker to end stops the others. */
    async run(workers) {
      const outcomes = await Promise.allSettled(workers.map((worker) => worker.finally(() => cluster.going = false)));
      for (const { status, reason } of outcomes) if (status === "rejected") throw reason;
    },

    [Symbol.asyncDispose]: () => cleanUp.disposeAsync(),
  };
  return cluster;
}

export function checkOffsets(changes) {
  for (const inBucket of Map.groupBy(changes, ({ bucket }) => bucket).values()) {
    assert(inBucket.every(({ offset }, nth) => offset === nth), "a bucket's offsets have a gap or a repeat");
  }
}
