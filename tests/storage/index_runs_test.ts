// An index's buffer and runs, and merges that copy bytes, against plain maps.
import { ByteWriter } from "../../storage/codec/bytes.ts";
import { KeyCodec, partWriter } from "../../storage/codec/sort_keys.ts";
import { systemHost } from "../../storage/host.ts";
import { Blobs, Stage } from "../../storage/kv/blobs.ts";
import { TableKeys } from "../../storage/kv/keys.ts";
import { Store } from "../../storage/kv/store.ts";
import { Cache } from "../../storage/runs/cache.ts";
import { EntryBuffer } from "../../storage/runs/entry_buffer.ts";
import { sortedPart } from "../../storage/runs/index_keys.ts";
import { falling } from "../../storage/runs/merge.ts";
import { RunCopier } from "../../storage/runs/run_copier.ts";
import { mergeRuns } from "../../storage/runs/run_merge.ts";
import { RunReader } from "../../storage/runs/run_reader.ts";
import { WriteBuffer } from "../../storage/runs/write_buffer.ts";
import { assert, bug } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { byteString, check, tables } from "./arbitraries.ts";

const key = fc.tuple(fc.constantFrom("", "p".repeat(200)), byteString, fc.constantFrom("", "s".repeat(140)))
  .map((parts) => parts.join(""));
const batch = fc.array(fc.tuple(key, fc.constantFrom("", "4", "12")), { maxLength: 700, size: "max" });
const keyRange = fc.tuple(key, fc.option(key, { nil: undefined }))
  .map(([a, b]) => b !== undefined && b < a ? { start: b, end: a } : { start: a, end: b });

/** The last value of each key, in key order. */
function latest(entries, { start, end } = { start: "", end: undefined }) {
  return [...new Map(entries)].filter(([key]) => start <= key && !(key >= end)).sort(([a], [b]) => a < b ? -1 : 1);
}

async function collect(source) {
  return (await Array.fromAsync(source)).flatMap(({ keys, values }) => keys.map((key, at) => [key, values[at]]));
}

function add(buffer: EntryBuffer, entries): EntryBuffer {
  for (const [key, value] of entries) {
    buffer.out.chars(key);
    buffer.endEntry(value);
  }
  return buffer;
}

Deno.test("an index writes each cell as a seek encodes it", () =>
  check(tables(1, 20), ({ columns: [column], rows }) => {
    const part = sortedPart(column);
    const codec = new KeyCodec([part, part]);
    for (const [cell] of rows) {
      const out = new ByteWriter();
      partWriter(part)(out, cell);
      assert.equal(out.toByteString(), codec.startingWith([cell]).start);
    }
  }));

Deno.test("a snapshot of either kind of buffer keeps its moment through later puts and drops, both ways", () =>
  check(fc.array(fc.tuple(batch, keyRange, fc.nat(2)), { minLength: 1, maxLength: 5 }), async (rounds) => {
    const [entries, rows] = [new EntryBuffer(), new WriteBuffer()];
    const kept = [];
    const taken = rounds.map(([some, range, dropped]) => {
      add(entries, some);
      rows.put({ keys: some.map(([key]) => key), values: some.map(([, value]) => value) });
      kept.push(some);
      if (dropped > 0 && dropped < kept.length) {
        entries.drop(kept.splice(0, dropped).flat().length);
        rows.drop(dropped);
      }
      return { all: kept.flat(), range, snapshots: [entries.snapshot(true), rows.snapshot(true)] };
    });
    const everyKey = rounds.flatMap(([some]) => some.map(([key]) => key));
    for (const { all, range, snapshots } of taken) {
      for (const snapshot of snapshots) {
        assert.deepEqual(await collect(snapshot.pairs(range)), latest(all, range));
        assert.deepEqual(await collect(falling(snapshot.pairs(range, true))), latest(all, range).toReversed());
      }
      const values = new Map(all);
      assert.deepEqual(snapshots[1].getMany(everyKey), everyKey.map((key) => values.get(key)));
    }
  }, 12));

Deno.test("runs of either kind of block merge to the newest value of each key that is kept", async () => {
  using kv = await Deno.openKv(":memory:");
  const blobs = new Blobs(new Store(kv, systemHost, { local: true, timeoutMs: 1000 }), new TableKeys("space"));
  const sizes = fc.tuple(fc.constantFrom(1, 600, 4080), fc.constantFrom(0, 1e6), fc.boolean());
  const cases = fc.tuple(fc.array(batch, { maxLength: 4 }), keyRange, sizes);
  await check(cases, async ([batches, range, [blockBytes, cacheBytes, isIndex]]) => {
    const cache = new Cache(cacheBytes);
    const stage = new Stage(blobs);
    const newCopier = () => new RunCopier(stage, { blockBytes, cache, isIndex }, systemHost);
    const runs = [];
    for (const some of batches) {
      const copier = newCopier();
      await add(new EntryBuffer(), some).snapshot(false).copyTo(copier);
      runs.unshift(copier.finish());
    }
    await stage.spill();
    const reader = new RunReader(blobs, cache);
    const hooks = { keep: (value) => value !== "", keepsRows: isIndex };
    const merged = await mergeRuns(reader, runs.filter(Boolean), newCopier(), hooks);
    await stage.spill();
    const expected = latest(batches.flat(), range).filter(([, value]) => value !== "");
    const read = (reverse) => merged ? reader.scan(merged, range, 8, { reverse }) : [];
    assert.deepEqual(await collect(read(false)), expected);
    assert.deepEqual(await collect(falling(read(true))), expected.toReversed());
    if (isIndex || !merged) return;
    const found = [];
    await reader.lookup([merged], expected.map(([key]) => key), [...expected.keys()], found);
    assert.deepEqual(found, expected.map(([, value]) => value));
  }, 20);
});

Deno.test("a copied run takes only rising keys, within a block and across blocks", async () => {
  const sink = { newBlobId: () => "run", add: (_id, first) => ({ first, count: 1 }), full: false };
  for (const options of [false, true].flatMap((isIndex) => [1, 4080].map((blockBytes) => ({ isIndex, blockBytes })))) {
    const copier = new RunCopier(sink, { ...options, cache: new Cache(0) }, systemHost);
    const bytes = new Uint8Array([1, 2]);
    copier.add(bytes, 1, 2, 2);
    await bug(/do not rise/, () => copier.add(bytes, 1, 2, 2));
    await bug(/do not rise/, () => copier.add(bytes, 0, 2, 2));
  }
});
