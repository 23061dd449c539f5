// The benchmark's figures are only as good as its checks, its counters and its report.
import { figure, formatSection, versus } from "../../bench/harness/report.ts";
import { median, percentile } from "../../bench/harness/suite.ts";
import { TappedKv } from "../../bench/harness/tapped_kv.ts";
import { checkTotals, groupedWorkload, totalsOf } from "../../bench/harness/totals.ts";
import { checkBalances, checkOutcome, transfersOf } from "../../bench/harness/transfers.ts";
import { checkUpserted, Tally, Workload } from "../../bench/harness/workload.ts";
import { CheckAndRetry } from "../../bench/peers/check_and_retry.ts";
import { PlainKv } from "../../bench/peers/plain_kv.ts";
import { Sqlite } from "../../bench/peers/sqlite.ts";
import { tempFolder } from "../http/processes.ts";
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

Deno.test("the view check passes SQLite's triggers, and fails any wrong value or missing group", async () => {
  const workload = groupedWorkload({ scale: 0.05 });
  await using folder = await tempFolder();
  using sqlite = new Sqlite(folder.path);
  sqlite.startTotals();
  sqlite.upsert(workload.rows());
  const [first, ...rest] = sqlite.totals();
  checkTotals([first, ...rest], workload.latest());
  assert.throws(() => checkTotals(rest, workload.latest()), /rows instead of/);
  for (const name of ["events", "total", "largest"]) {
    const changed = { ...first, [name]: first[name] + 1 };
    assert.throws(() => checkTotals([changed, ...rest], workload.latest()), /other values/, name);
  }

  const largestSent = new Map(totalsOf(workload.rows()).map(({ customer, largest }) => [customer, largest]));
  assert.ok(rest.some(({ customer, largest }) => largest < largestSent.get(customer)), "no maximum was taken out");
  assert.ok(rest.length + 1 < largestSent.size, "no group was emptied");
});

Deno.test("the transfer checks pass plain KV, and fail it for an overdraft, a lost transfer or half of one", async () => {
  using kv = await Deno.openKv(":memory:");
  const plain = new CheckAndRetry(kv, "at once");
  await plain.openAccounts();
  const transfers = transfersOf(100).slice(-3);
  for (const transfer of transfers) checkOutcome(transfer, await plain.transfer(transfer));
  assert.throws(() => checkOutcome(transfers[2], true), /overdraft/);
  const accountsOf = (table: string) => plain.accounts(table);
  await checkBalances(accountsOf, transfers);
  await assert.rejects(checkBalances(accountsOf, [...transfers, transfers[0]]), /2 accounts have the wrong balance/);
  await kv.set(["savings", 0], 0);
  await assert.rejects(checkBalances(accountsOf, transfers), /in all instead of/);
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

Deno.test("a tapped KV tells of each entry that is read, by key or by list", async () => {
  using tap = await TappedKv.open(":memory:");
  await tap.kv.set(["a"], new Uint8Array(100));
  const seen = [];
  tap.onRead = (key, bytes) => seen.push([key, bytes]);
  await tap.kv.get(["a"]);
  await Array.fromAsync(tap.kv.list({ prefix: [] }));
  assert.deepEqual(seen, [[["a"], 103], [["a"], 103]]);
});

Deno.test("a report gives ratios and figures, and leaves out what was not measured", () => {
  const ours = figure("speed", 900, "rows/s");
  const absent = [versus(ours, "absent", median([])), figure("absent", median([]), "ms")];
  const lines = [versus(ours, "slow", 100), figure("memory", 513, "MB"), versus(ours, "fast", 1200), ...absent];
  assert.deepEqual(formatSection("Writes", lines).trimEnd().split("\n"), [
    "### Writes",
    "",
    "| Workload | Freshet    | Compared with | Its figure | Ratio |",
    "| -------- | ---------- | ------------- | ---------- | ----- |",
    "| speed    | 900 rows/s | slow          | 100        | 9x    |",
    "| speed    | 900 rows/s | fast          | 1,200      | 0.75x |",
    "",
    "| Measurement | Figure |",
    "| ----------- | ------ |",
    "| memory      | 513 MB |",
  ]);
  assert.equal(formatSection("Writes", absent), "");
  assert.deepEqual([median([9, 1, 2]), median([1, 2]), percentile([3, 1, 2, 4], 0.99)], [2, 1.5, 4]);
});
