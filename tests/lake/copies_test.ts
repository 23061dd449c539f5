// A database that is a copy of another, by a backup or by its KV file, beside a lake that has gone on without it.
import { readRowGroups } from "../../storage/formats/parquet/lake_file.ts";
import { assert, failure } from "../support/assert.ts";
import { changesOf, Site } from "../support/site.ts";
import { assertLevel, folderOf, hinted, HOUR, inOrder, lakeRows, range, scanned, world } from "./helpers.ts";
import { MemoryStore } from "./memory_store.ts";

const LOG = {
  name: "t",
  columns: { p: "string", n: "int32", note: "string?" },
  partitionBy: ["p"],
  retention: "1h",
  lake: true,
};
const rowsOf = (p, start, end, note = "first") => range(start, end, (n) => ({ p, n, note }));
const TRIMMED = [...rowsOf("a", 0, 3), ...rowsOf("b", 0, 3)];

/** Each takes a copy of `original` now, and returns what opens that copy beside a lake later. */
const COPIES = {
  async "a restored backup"(original) {
    const backup = await new Response(original.db.backup()).bytes();
    return async (store = original.store) => {
      const copy = await world(store);
      copy.clock.ahead = original.clock.ahead;
      await copy.db.restore(backup);
      return copy;
    };
  },
  "a copy of the KV file"(original) {
    const { site } = original;
    const { commits } = site;
    return async (store = original.store) => {
      const copy = await world(store, site.killedAfter(commits));
      copy.clock.ahead = original.clock.ahead;
      return copy;
    };
  },
};

/** A log whose rows are only in the lake. */
async function trimmedLog(w) {
  const table = await w.db.createTable(LOG);
  await table.append(TRIMMED);
  await w.age(table);
  assert.deepEqual(await changesOf(table), []);
  return table;
}

/** Has partition `a` compacted, and every earlier snapshot swept. */
async function goOn(w, table, more = {}) {
  for (const n of range(100, 104)) {
    await table.append({ p: "a", n, ...more });
    await table.maintain();
  }
  await w.age(table);
}

function assertUntouched(store, before) {
  for (const [path, bytes] of before) assert.equal(store.files.get(path), bytes, path);
}

async function startOver(copy, table) {
  const [, url] = /create the file (.*)\.$/.exec((await table.describe()).lake.error);
  await copy.store.put(url.slice(copy.store.url.length + 1), new Uint8Array());
  await assertLevel(copy.store, table);
  assert.ok(![...copy.store.files.keys()].some((path) => path.endsWith("start-over")));
}

for (const [kind, takeCopy] of Object.entries(COPIES)) {
  const test = (name, body) =>
    Deno.test(`${kind}: ${name}`, async () => {
      await using original = await world(new MemoryStore(), new Site());
      await body(original);
    });

  test("columns that the original has renamed or added, under ids that the copy uses too", async (original) => {
    const table = await trimmedLog(original);
    const openCopy = await takeCopy(original);
    await table.alter({ renameColumns: { note: "remark" }, addColumns: { extra: "string?" } });
    await goOn(original, table, { extra: "x" });
    const before = [...original.store.files];
    await using copy = await openCopy();
    const copied = copy.db.table("t");
    await copied.alter({ addColumns: { score: "float64?" } });
    const expected = TRIMMED.map((row) => ({ ...row, score: null }));
    assert.deepEqual(await scanned(copied, { where: { score: { isNull: true } } }), expected);
    assert.equal(await assertLevel(copy.store, copied), 6);
    assert.deepEqual(await scanned(copied), expected);
    assertUntouched(original.store, before);
  });

  test("a partition that the original has dropped is corrupt, and what KV has is kept", async (original) => {
    const table = await trimmedLog(original);
    await table.append(rowsOf("b", 3, 5));
    await table.maintain();
    const openCopy = await takeCopy(original);
    await table.dropPartitions({ p: "b" });
    await goOn(original, table);
    await using copy = await openCopy();
    const copied = copy.db.table("t");
    assert.deepEqual(await scanned(copied, { where: { p: "a" } }), rowsOf("a", 0, 3));
    await failure("corrupt", () => scanned(copied));
    await copy.age(copied);
    await failure("corrupt", () => scanned(copied));
    await startOver(copy, copied);
    assert.deepEqual(await scanned(copied), [...rowsOf("a", 0, 3), ...rowsOf("b", 3, 5)]);
  });

  test("a column that the original has dropped is corrupt, until the copy drops it too", async (original) => {
    const table = await trimmedLog(original);
    const openCopy = await takeCopy(original);
    await table.alter({ dropColumns: ["note"] });
    await table.alter({ addColumns: { note: "string?" } });
    await goOn(original, table);
    await using copy = await openCopy();
    const copied = copy.db.table("t");
    assert.match((await failure("corrupt", () => scanned(copied))).message, /column "note"/);
    await failure("corrupt", () => scanned(copied, { columns: ["n"], where: { note: "first" } }));
    assert.deepEqual(await copied.maintain(), { done: false });
    await copied.alter({ dropColumns: ["note"] });
    assert.equal(await assertLevel(copy.store, copied), 6);
  });

  test("a lake that the original has started again is corrupt", async (original) => {
    const table = await trimmedLog(original);
    const openCopy = await takeCopy(original);
    original.store.files.clear();
    await table.maintain();
    await startOver(original, table);
    await goOn(original, table);
    await using copy = await openCopy();
    await failure("corrupt", () => scanned(copy.db.table("t")));
    assert.deepEqual(await copy.db.maintain(), { done: false });
  });

  test("rows that were trimmed before the table had a lake are no loss", async (original) => {
    const table = await original.db.createTable({ ...LOG, lake: false });
    await table.append(TRIMMED);
    await original.age(table);
    await table.alter({ lake: true });
    await table.append(rowsOf("a", 3, 5));
    await original.age(table);
    const openCopy = await takeCopy(original);
    await goOn(original, table);
    await using copy = await openCopy();
    assert.deepEqual(await scanned(copy.db.table("t")), rowsOf("a", 3, 5));
    assert.equal(await assertLevel(copy.store, copy.db.table("t")), 2);
  });

  test("offsets that the copy has trimmed with its lake off are not filled with the original's", async (original) => {
    const table = await trimmedLog(original);
    const openCopy = await takeCopy(original);
    await goOn(original, table);
    await using copy = await openCopy();
    const copied = copy.db.table("t");
    await copied.alter({ lake: false });
    await copied.append(rowsOf("a", 3, 5, "the copy's"));
    await copy.age(copied);
    await copied.alter({ lake: true });
    await failure("corrupt", () => scanned(copied));
  });

  test("a copy of the lake from before the rows were tiered is corrupt, and one from after is whole", async (original) => {
    const table = await trimmedLog(original);
    const early = new MemoryStore(new Map(original.store.files));
    await goOn(original, table);
    const openCopy = await takeCopy(original);
    const expected = await scanned(table);
    await goOn(original, table);
    await using short = await openCopy(early);
    await failure("corrupt", () => scanned(short.db.table("t")));
    await using whole = await openCopy(new MemoryStore(new Map(original.store.files), "memory://elsewhere"));
    assert.equal(await assertLevel(whole.store, whole.db.table("t")), 10);
    assert.deepEqual(await scanned(whole.db.table("t")), expected);
  });

  for (const primaryKey of [undefined, ["p", "n"]]) {
    for (const tiered of [false, true]) {
      const which = `${tiered ? "a tiered" : "an untiered"} ${primaryKey ? "primary-key table" : "log"}`;
      test(`${which} goes on in the original and in two copies, each with a lake of its own`, async (original) => {
        const table = await original.db.createTable({ ...LOG, primaryKey });
        const write = (to, rows) => primaryKey ? to.upsert(rows) : to.append(rows);
        await write(table, TRIMMED);
        if (tiered) await original.age(table);
        const openCopy = await takeCopy(original);
        await using first = await openCopy();
        await using second = await openCopy();
        const worlds = [original, first, second];
        const own = (at, round) => rowsOf("a", 10 + round, 11 + round, `of ${at}`);
        for (const round of range(0, 4)) {
          for (const [at, w] of worlds.entries()) await write(w.db.table("t"), own(at, round));
          // At once, so that each commits the same version before any has seen another's.
          await Promise.all(worlds.map((w) => w.db.maintain()));
        }
        for (const w of worlds) await w.age(w.db);
        const folders = new Set();
        for (const [at, w] of worlds.entries()) {
          const expected = inOrder([...TRIMMED, ...range(0, 4).flatMap((round) => own(at, round))]);
          assert.deepEqual(inOrder(await scanned(w.db.table("t"))), expected);
          assert.deepEqual(inOrder(await lakeRows(w.store, w.db.table("t"))), expected);
          assert.deepEqual(w.errors, []);
          folders.add((await folderOf(w.store, w.db.table("t"))).path);
        }
        assert.equal(folders.size, 3);
      });
    }
  }
}

Deno.test("a KV file that is put back does not change the rows of a later backup", async () => {
  await using original = await world(new MemoryStore(), new Site());
  const table = await trimmedLog(original);
  const putBack = COPIES["a copy of the KV file"](original);
  await goOn(original, table, { note: "before" });
  const expected = await scanned(table);
  const restore = await COPIES["a restored backup"](original);
  await using again = await putBack();
  await goOn(again, again.db.table("t"), { note: "after" });
  await using restored = await restore();
  assert.deepEqual(await scanned(restored.db.table("t")), expected);
});

Deno.test("a restored table's copying goes on over passes that have no time to spare", async () => {
  await using original = await world();
  const table = await original.db.createTable(LOG);
  await table.append(range(0, 5, (n) => ({ p: `p${n}`, n })));
  await original.age(table);
  await using copy = await (await COPIES["a restored backup"](original))();
  copy.clock.ahead += HOUR;
  let passes = 1;
  while (!(await copy.db.table("t").maintain({ budgetMs: 0 })).done) assert.ok(++passes < 30);
  assert.ok(passes > 2);
  assert.equal((await hinted(copy.store, copy.db.table("t"))).contents.files.length, 5);
});

Deno.test("a data file with other rows than its manifest counts is corrupt", async () => {
  await using w = await world();
  const table = await trimmedLog(w);
  const { folder, contents: { files: [file] } } = await hinted(w.store, table);
  const read = () => Array.fromAsync(readRowGroups(folder, { ...file, rows: 4 }, [], () => Promise.resolve()));
  await failure("corrupt", read);
});
