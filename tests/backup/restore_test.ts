// A restore brings back every table or none.
import { KEYED, noise, range, rows } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { scan, Site } from "../support/site.ts";
import { backUp, EVENTS, restored, USAGE } from "./support.ts";

const NAMES = ["events", "t", "usage"];

async function sample(content = rows(3)) {
  const db = await new Site().open();
  await db.createTable(EVENTS);
  await db.createTable(USAGE);
  await (await db.createTable({ name: "t", ...KEYED })).upsert(content);
  return db;
}

const partsOf = (db): Promise<Uint8Array[]> => Array.fromAsync(db.backup());

async function assertEmptied(site: Site): Promise<void> {
  await site.age(1);
  assert.deepEqual(site.data.all().filter(({ key }) => key[1] !== "catalog"), []);
}

/** Gives the last part only after `meanwhile`. */
async function* stalling(parts, meanwhile) {
  yield* parts.slice(0, -1);
  await meanwhile();
  yield parts.at(-1);
}

Deno.test("a large backup comes in bounded blocks, and restores from pieces of any size", async () => {
  const content = range(12).map((id) => ({ id, text: noise(250_000) }));
  const db = await sample(content);
  await db.maintain();
  const parts = await partsOf(db);
  assert(parts.every(({ length }) => length < 1 << 20));
  const bytes = await new Blob(parts).bytes();
  const pieces = range(Math.ceil(bytes.length / 9973)).map((at) => bytes.subarray(at * 9973, (at + 1) * 9973));
  const copy = await new Site().open();
  assert.deepEqual(await copy.restore(ReadableStream.from([new Uint8Array(), ...pieces])), { tables: NAMES });
  assert.deepEqual(await scan(copy.table("t")), content);
});

Deno.test("a backup that is cut, changed, reordered or extended restores nothing, and leaves nothing", async () => {
  const parts = await partsOf(await sample());
  const bytes = await new Blob(parts).bytes();
  const places = range(bytes.length).filter((at) => at < 30 || at % 13 === 0 || at > bytes.length - 5);
  const site = new Site();
  const db = await site.open();
  const spoilt = [
    ...places.map((at) => [bytes.subarray(0, at)]),
    ...places.filter((at) => at !== 15).map((at) => [bytes.with(at, bytes[at] ^ 4)]),
    ...parts.flatMap((part, at) => [parts.toSpliced(at, 1), parts.toSpliced(at, 0, part), parts.slice(0, at)]),
    parts.with(1, parts[2]).with(2, parts[1]),
  ];
  for (const pieces of spoilt) await failure("invalid", () => db.restore(ReadableStream.from(pieces)));
  await failure("unsupported_format", () => db.restore(bytes.with(15, 3)));
  await failure("invalid", () => db.restore("backup.freshet"));
  await failure("invalid", () => db.restore(ReadableStream.from(["text"])));
  assert.deepEqual(await db.listTables(), []);
  await assertEmptied(site);
});

Deno.test("a restore that is killed after any commit shows all tables or none, and is swept", async () => {
  const { site } = await restored(await backUp(await sample()));
  assert.deepEqual(await (await site.open()).listTables(), NAMES);
  for (const commits of range(site.commits)) await assertEmptied(site.killedAfter(commits));
});

Deno.test("a restore whose commits land and are reported refused or lost is still applied once", async () => {
  const backup = await backUp(await sample());
  const { site: whole } = await restored(backup);
  const resent = await restored(backup, {
    link: (kind, call) => Promise.resolve((kind === "commit" && call(), call())),
  });
  assert.deepEqual(await scan(resent.copy.table("t")), rows(3));
  const site = new Site();
  const link = async (kind, call) => {
    const result = await call();
    if (kind === "commit" && site.commits === whole.commits) throw new Error("the connection was cut");
    return result;
  };
  assert.deepEqual(await (await site.open({ link })).restore(backup), { tables: NAMES });
});

Deno.test("a name that is taken before any commit of a restore is a conflict", async () => {
  const backup = await backUp(await sample());
  for (const step of range((await restored(backup)).site.commits)) {
    const site = new Site();
    const other = await site.open();
    let commits = 0;
    const link = async (kind, call) => {
      if (kind === "commit" && commits++ === step) await other.createTable({ ...EVENTS, name: "t" });
      return call();
    };
    const { details } = await failure("conflict", async () => (await site.open({ link })).restore(backup));
    assert.equal(details.reason, "in_use");
    assert.deepEqual(await other.listTables(), ["t"]);
  }
});

Deno.test("a restore that is swept before any of its commits publishes nothing", async () => {
  const backup = await backUp(await sample());
  for (const step of range((await restored(backup)).site.commits - 1, 1)) {
    const site = new Site();
    let commits = 0;
    const link = async (kind, call) => {
      if (kind === "commit" && commits++ === step) await site.age(1);
      return call();
    };
    await failure("unavailable", async () => (await site.open({ link })).restore(backup));
    await assertEmptied(site);
  }
});

Deno.test("a slow restore that keeps going is not swept, and an aborted one stops waiting", async () => {
  const parts = await partsOf(await sample());
  const site = new Site();
  const db = await site.open();
  const stopper = new AbortController();
  const stalled = ReadableStream.from(stalling(parts, () => new Promise(() => stopper.abort(new Error("enough")))));
  await assert.rejects(db.restore(stalled, { signal: stopper.signal }), /enough/);
  async function* slowly() {
    for (const part of parts) {
      site.advance(40 * 60_000);
      await db.maintain();
      yield part;
    }
  }
  assert.deepEqual(await db.restore(ReadableStream.from(slowly())), { tables: NAMES });
});

Deno.test("a dropped table is restored in place, under an instance that knew it, with no tokens", async () => {
  const site = new Site();
  const [db, stale] = [await site.open(), await site.open()];
  await db.createTable({ name: "t", ...KEYED });
  await db.createToken({ tables: ["*"], can: ["read"] });
  await stale.table("t").upsert(rows(1));
  const backup = await backUp(db);
  await stale.table("t").upsert(rows(1, 1));
  await db.dropTable("t");
  await db.restore(backup);
  await stale.table("t").upsert(rows(1, 2));
  await site.age();
  assert.deepEqual((await scan(stale.table("t"))).map(({ id }) => id), [0, 2]);
  assert(!(await restored(backup)).site.data.all().some(({ key }) => key[1] === "token"));
});

Deno.test("a database of no tables moves, and so does one of more than a commit can name", async () => {
  const db = await new Site().open();
  assert.deepEqual(await db.restore(await backUp(db)), { tables: [] });
  const names = range(510).map((at) => `t${at}`.padEnd(128, "_")).sort();
  for (const name of names) await db.createTable({ ...EVENTS, name });
  assert.deepEqual(await (await restored(await backUp(db))).copy.listTables(), names);
});
