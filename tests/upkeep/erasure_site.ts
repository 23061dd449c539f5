// A table with markers in every place that can hold a row, and the search for them.
import { openWith } from "../../actors/api/open.ts";
import { HOUR, range } from "../engine/world.ts";
import { MemoryStore } from "../lake/memory_store.ts";
import { kvOver } from "../sim/memory_kv.ts";
import { assert } from "../support/assert.ts";
import { markersInBackup, markersInCacheFile, markersInKv, markersInLake } from "../support/markers.ts";
import { MemoryFile } from "../support/memory_file.ts";
import { Site } from "../support/site.ts";

/** The user to erase, its rows' keys, their texts, those of versions that had another user, and a deleted row's. */
export const MARKERS = ["USERqz7", "KEYwx5", "NOTEjv3", "EARLYkb9", "GONEfm1"];
const [USER, KEY, NOTE, EARLY, GONE] = MARKERS;
export const WHERE = { user: USER };

export const TUNING = { cacheBytes: 20_000, flushBytes: 6000, entryBytes: 30_000, compressBytes: 100 };
const COLUMNS = { id: "string", user: "string", note: "string", n: "int64" };

/** KV, a lake and the caches' files. */
export class ErasureSite {
  readonly cacheFiles: MemoryFile[] = [];

  constructor(readonly site = new Site(), readonly lake = new MemoryStore()) {}

  open({ link = (_kind, call) => Promise.resolve().then(call), ...tuning } = {}) {
    const cacheFile = () => this.cacheFiles[this.cacheFiles.push(new MemoryFile()) - 1];
    const { site: { data, host }, lake } = this;
    const injected = { host, local: false, tuning: { ...TUNING, ...tuning }, lake, cacheFile };
    return openWith({ kv: kvOver(data, link), upkeep: false, onError: (error) => this.errors.push(error) }, injected);
  }

  readonly errors = [];

  /** The same data, with no instance. */
  copy(): ErasureSite {
    return new ErasureSite(this.site.killedAfter(Infinity), new MemoryStore(new Map(this.lake.files)));
  }

  async search(db, markers = MARKERS) {
    const open = this.cacheFiles.filter(({ closed }) => !closed);
    return {
      kv: markersInKv(this.site.data.all(), markers),
      lake: await markersInLake(this.lake.files, markers),
      cache: new Map(open.flatMap(({ bytes }) => [...markersInCacheFile(bytes, markers)])),
      backup: await markersInBackup(await new Response(db.backup()).bytes(), markers),
    };
  }

  /** One grace period and one run of upkeep must be enough. */
  async assertErased(db, markers = MARKERS): Promise<void> {
    this.site.advance(HOUR + 1000);
    assert.deepEqual([await db.maintain(), this.errors], [{ done: true }, []]);
    for (const name of await db.listTables()) assert.equal((await db.table(name).describe()).erasing, undefined);
    const found = Object.entries(await this.search(db, markers)).flatMap(([where, seen]) =>
      [...seen].map((one) => [where, ...one])
    );
    assert.deepEqual(found, []);
  }
}

const bystanders = (round) => range(60).map((n) => ({ id: `k${n}`, user: `u${n % 7}`, note: `text ${round} ${n}`, n }));
const marked = (round) => range(6).map((n) => ({ id: `${n}${KEY}`, user: USER, note: `${round}${NOTE}${n}`, n }));

const VIEW = { name: "totals", groupBy: ["user"], select: { rows: "count()", top: "max(note)" }, lake: true };
const OTHER_VIEW = { name: "byNumber", groupBy: ["n"], select: { low: "min(note)", keys: "countDistinct(id)" } };

export async function fillKeyed(db, settings = {}) {
  const indexes = settings.changelog === "wal" ? {} : { byNote: ["note"], byUser: ["user", "n"] };
  const table = await db.createTable({
    name: "t",
    columns: COLUMNS,
    primaryKey: ["id"],
    buckets: 2,
    indexes,
    lake: true,
    ...settings,
  });
  for (const view of settings.changelog === "wal" ? [] : [VIEW, OTHER_VIEW]) await table.createView(view);
  const early = marked(0).map((row) => ({ ...row, user: "u1", note: EARLY }));
  await table.upsert([...early, ...bystanders(0)], { idempotencyKey: "early", returning: true });
  await db.maintain();
  for (const round of [1, 2, 3]) {
    await table.upsert([...marked(round), ...bystanders(round)], { idempotencyKey: `round ${round}`, returning: true });
    for (const row of marked(round)) await table.upsert(row);
    if (round === 2) await table.rescale({ buckets: 3 });
    await db.maintain();
  }
  await table.upsert({ id: GONE, user: USER, note: GONE, n: 1 });
  await db.maintain();
  await table.delete({ id: GONE, ...(settings.merge && { n: 2 }) });
  await table.upsert(marked(4));
  await Array.fromAsync(table.scan({ where: { note: { gte: "" } } }));
  return table;
}

export async function fillLog(db, site: Pick<Site, "advance">) {
  const definition = {
    name: "t",
    columns: COLUMNS,
    partitionBy: ["bucket(2, n)"],
    buckets: 2,
    retention: "1d",
    lake: true,
  };
  const table = await db.createTable(definition);
  for (const view of [VIEW, OTHER_VIEW]) await table.createView(view);
  for (const round of [1, 2, 3]) {
    await table.append([...marked(round), ...bystanders(round)], { idempotencyKey: `round ${round}` });
    for (const row of [...marked(round), ...marked(round), ...marked(round)]) await table.append(row);
    await db.maintain();
    // The first round's rows end up in the lake alone.
    if (round === 1) site.advance(25 * HOUR);
  }
  await table.append([{ id: GONE, user: USER, note: EARLY, n: 1 }, ...bystanders(4)]);
  await Promise.all(["totals", "byNumber"].map((name) => Array.fromAsync(db.table(name).scan())));
  return table;
}

/** The table's other rows, and what its views would give for those. */
export async function survivors(db) {
  const where = { user: { ne: USER } };
  const views = (await db.listTables()).includes(VIEW.name) ? [VIEW, OTHER_VIEW] : [];
  return {
    rows: await Array.fromAsync(db.table("t").scan({ where, orderBy: ["id", "note"], limit: 1000 })),
    views: await Promise.all(views.map(({ groupBy, select }) => db.table("t").aggregate({ where, groupBy, select }))),
  };
}

/** Like `survivors`, of what the table and its views do hold. */
export async function contents(db) {
  const views = (await db.listTables()).includes(VIEW.name) ? [VIEW, OTHER_VIEW] : [];
  return {
    rows: await Array.fromAsync(db.table("t").scan({ orderBy: ["id", "note"], limit: 1000 })),
    views: await Promise.all(views.map(({ name }) => Array.fromAsync(db.table(name).scan({ fresh: true })))),
  };
}
