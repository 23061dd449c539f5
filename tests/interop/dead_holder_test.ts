// A real process is killed while its atomic commit holds buckets on denokv.
import { join } from "node:path";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { backUp, restored } from "../backup/support.ts";
import { assert } from "../support/assert.ts";
import { changesOf } from "../support/site.ts";
import { KV_ENV } from "./denokv.ts";
import { heldHeads, holdRecords } from "./held.ts";
import { adding, addToAll, countsIn, keysIn, NAMES, wideTables } from "./wide_tables.ts";

/** A writer aborts a hold after two seconds. The rest is for a busy machine; upkeep would take a minute. */
const WAIT_MS_MAX = 15_000;
const LAST = NAMES.at(-1);

async function killHolder({ denokv, kv }, idempotencyKey) {
  await using box = new Sandbox(KV_ENV);
  const deno = [Deno.execPath(), "run", "-A", "--no-check", "-c", join(ROOT, "deno.json")];
  const holder = box.start([...deno, join(ROOT, "tests/interop/dead_holder_job.ts"), denokv.url, idempotencyKey]);
  await holder.says(/holding/);
  await holder.kill("SIGKILL");
  assert((await heldHeads(kv)).length > 50);
}

async function soon(what, call) {
  const start = performance.now();
  const result = await call();
  const ms = Math.round(performance.now() - start);
  console.log(`${what} took ${ms} ms`);
  assert(ms < WAIT_MS_MAX, `${what} took ${ms} ms`);
  return result;
}

Deno.test("a process that dies holding buckets stops no reader, and writers only briefly", async () => {
  await using site = await wideTables();
  const { db, kv } = site;
  await killHolder(site, "first");
  const held = await heldHeads(kv);
  for (const reader of [db, await site.instance()]) {
    assert.deepEqual(await countsIn(reader), [1]);
    assert.deepEqual((await reader.table(LAST).getMany(keysIn())).map(({ n }) => n), keysIn().map(() => 1));
    assert.equal((await changesOf(reader.table(LAST))).length, keysIn().length);
  }
  const { copy } = await restored(await backUp(db));
  assert.deepEqual([await countsIn(copy), (await addToAll(copy, 1).commit()).ok], [[1], true]);
  // The hold has outlasted the reads, so none of them waited for its end.
  assert.deepEqual(await heldHeads(kv), held);

  // An instance counts from when it first saw the hold, so a cold one waits longest.
  const cold = await site.instance();
  await soon("a plain write", () => cold.table(LAST).upsert(adding(1)));
  assert.deepEqual([await heldHeads(kv), await holdRecords(kv)], [[], []]);
  assert.deepEqual([await countsIn(db, NAMES.slice(0, -1)), await countsIn(db, [LAST])], [[1], [2]]);

  await killHolder(site, "second");
  assert.equal((await soon("a wide commit", () => addToAll(db, 10).commit())).ok, true);
  assert.deepEqual([await heldHeads(kv), await holdRecords(kv), await countsIn(db)], [[], [], [11, 12]]);

  // The dead commit has not used its key up.
  assert.equal((await addToAll(db, 1000).commit({ idempotencyKey: "second" })).duplicate, false);
  assert.deepEqual(await countsIn(await site.instance()), [1011, 1012]);
});
