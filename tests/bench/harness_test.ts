// The benchmark's figures are only as good as its checks, its counters and its verdicts.
import { figure, formatReport, versus } from "../../bench/harness/report.ts";
import { median, percentile } from "../../bench/harness/suite.ts";
import { TappedKv } from "../../bench/harness/tapped_kv.ts";
import { checkUpserted, Tally, Workload } from "../../bench/harness/workload.ts";
import { PlainKv } from "../../bench/peers/plain_kv.ts";
import { assert } from "../support/assert.ts";

Deno.test("the workload sends each id twice", () => {
  const byId = Map.groupBy(new Workload(20_000).rows(), (row) => row.id);
  assert.equal(byId.size, 10_000);
  assert.ok([...byId.values()].every((rows) => rows.length === 2));
});

Deno.test("a tally ignores order, and notices a missing row or any changed value", () => {
  const [first, ...rest] = new Workload(50).rows();
  const expected = Tally.of([first, ...rest]);
  Tally.of([...rest, { ...first, at: new Date(first.at).toISOString() }]).expect(expected, "it");
  assert.throws(() => Tally.of(rest).expect(expected, "it"), /49 rows instead of 50/);
  for (const [name, value] of Object.entries(first)) {
    const changed = { ...first, [name]: typeof value === "string" ? `${value}x` : value + 1 };
    assert.throws(() => Tally.of([changed, ...rest]).expect(expected, "it"), /other values/, name);
  }
});

Deno.test("the upsert check passes plain KV, and fails it for a wrong before-image", async () => {
  const workload = new Workload(1500);
  using plain = new PlainKv(await Deno.openKv(":memory:"));
  for (const call of workload.calls()) await plain.upsert(call);
  checkUpserted(await plain.upserted(), workload);
  await plain.kv.set(["changes", 1499], { before: workload.row(1499), after: workload.row(1499) });
  const found = await plain.upserted();
  assert.throws(() => checkUpserted(found, workload), /before-images/);
});

Deno.test("a tapped KV counts round trips and units, and changes no answer", async () => {
  using tap = await TappedKv.open(":memory:");
  await tap.kv.atomic().set(["a"], new Uint8Array(5000)).set(["b"], new Uint8Array(1)).delete(["c"]).commit();
  assert.deepEqual([tap.usage.commits, tap.usage.writeUnits], [1, 5 + 1 + 1]);
  const entries = await tap.kv.getMany([["a"], ["c"]]);
  assert.deepEqual([tap.usage.reads, tap.usage.readUnits], [1, 2 + 1]);
  tap.oneKeyAtATime = true;
  assert.deepEqual(await tap.kv.getMany([["a"], ["c"]]), entries);
  assert.equal(tap.usage.reads, 3);
  const listed = await Array.fromAsync(tap.kv.list({ prefix: [] }, { limit: 10 }));
  assert.deepEqual([listed.map((entry) => entry.key), tap.usage.reads], [[["a"], ["b"]], 4]);
});

Deno.test("a report judges ratios and figures, and counts the targets that it could not", () => {
  const ours = figure("speed", 900, "rows/s");
  const report = formatReport([
    versus(ours, "slow", 100, { atLeast: 9 }),
    versus(ours, "fast", 300, { atLeast: 4 }),
    versus(ours, "absent", median([]), { atLeast: 1 }),
    figure("memory", 513, "MB", { atMost: 512 }),
  ]);
  assert.match(report, /slow .*\| 9x .*\| met/);
  assert.match(report, /fast .*\| 3x .*missed/);
  assert.match(report, /memory .*missed/);
  assert.match(report, /Targets: 1 met, 2 missed, 1 not measured\.$/);
  assert.deepEqual([median([9, 1, 2]), median([1, 2]), percentile([3, 1, 2, 4], 0.99)], [2, 1.5, 4]);
});
