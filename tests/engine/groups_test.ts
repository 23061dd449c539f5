// A group's workers: what they hand each other, and how they end.
import { SLOTS } from "../../actors/feed/groups/protocol.ts";
import { TaskBoard } from "../../actors/feed/groups/task_board.ts";
import { consumeChanges } from "../../actors/feed/groups/worker.ts";
import { FreshetError } from "../../storage/errors.ts";
import { sleep, systemHost } from "../../storage/host.ts";
import { assert } from "../support/assert.ts";
import { KEYED, range, rows, test } from "./world.ts";

test("a worker that leaves hands on what it has handled behind a change that is still to be tried again", async (world) => {
  const { table } = await world.create(KEYED);
  // Every slot has several keys, so some come after a failing one in theirs.
  await table.upsert(rows(4 * SLOTS));
  const failing = range(8);
  const work = async (count: number, fails: number[]): Promise<number[]> => {
    const stop = new AbortController();
    const handled: number[] = [];
    await table.consume({ group: "g", attempts: 100, signal: stop.signal }, ({ after: { id } }) => {
      if (fails.includes(id)) throw new Error("not yet");
      handled.push(id);
      if (id === -1 || handled.length === count) stop.abort();
    });
    return handled;
  };
  await work(4 * SLOTS - failing.length, failing);
  await table.upsert(rows(1, -1));
  assert.deepEqual(await work(Infinity, []), [...failing, -1]);
});

test("a group's record has room for what its slots hand on, however much they have handled", async (world) => {
  const { table } = await world.create(KEYED);
  const { slots } = await table.syncGroup("g", { worker: "first" });
  const ids = range(100).map((nth) => `${nth}`.padEnd(200, "é"));
  const progress = slots.map((slot) => ({ ...slot, alsoDone: ids }));
  await table.syncGroup("g", { worker: "first", progress, leave: true });
  const handedOn = (await table.syncGroup("g", { worker: "second" })).slots.flatMap(({ alsoDone = [] }) => alsoDone);
  assert(handedOn.length > 0);
  assert.deepEqual(handedOn, ids.slice(0, handedOn.length));
});

Deno.test("a slot that has to start again from its cursor leaves out none of a key's later changes", () => {
  const slot = 1;
  const board = new TaskBoard();
  board.own({ slots: [{ slot, grant: "g", cursor: "0", through: "b", alsoDone: ["c"] }], share: 1, workers: 1 });
  const handled: string[] = [];
  // The first page ends before the change that the slot has been handled through.
  for (const ids of [["a"], ["b", "c"]]) {
    const changes = ids.map((id) => ({ id, op: "update" }));
    board.add(board.wanted(), { changes, keyHashes: ids.map(() => slot), slots: [slot], cursor: ids.at(-1) });
    for (let task; (task = board.start()); board.finish(task)) handled.push(task.change.id);
  }
  assert.deepEqual(handled, ["a", "b", "c"]);
});

Deno.test("a worker that is stopped in an outage does not spin on the slots that it cannot give up", async () => {
  const stop = new AbortController();
  const slots = range(2).map((slot) => ({ slot, grant: "g", cursor: "0" }));
  const page = { changes: [{ id: "a", op: "insert" }], keyHashes: [0], slots: [0, 1], cursor: "1", isHeld: false };
  let [syncs, reads] = [0, 0];
  const port = {
    sync() {
      // The second sync finds that another worker has joined.
      if (++syncs <= 2) return Promise.resolve({ slots, share: 3 - syncs, workers: syncs });
      stop.abort();
      return Promise.reject(syncs < 1000 ? new FreshetError("unavailable", "KV is down.") : new Error("it spins"));
    },
    read: ({ signal }) => reads++ === 0 ? Promise.resolve(page) : sleep(systemHost, 5000, signal),
  };
  const handler = () => sleep(systemHost, 5000, stop.signal).then(() => sleep(systemHost, 20));
  await consumeChanges(() => port, systemHost, { group: "g", leaseMs: 100 }, handler, stop.signal);
  assert(syncs < 20, `it tried ${syncs} syncs`);
});
