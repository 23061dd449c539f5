// Erasure on real parts: a KV file, a lake in a folder, the cache's file, processes that are killed, and outside readers.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { openWith } from "../../actors/api/open.ts";
import { systemHost } from "../../storage/host.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { markersInBackup, markersInCacheFile, markersInKv, markersInLake } from "../support/markers.ts";
import { contents, fillKeyed, fillLog, MARKERS, survivors, TUNING, WHERE } from "../upkeep/erasure_site.ts";
import { python } from "./tools.ts";

const JOB = [
  Deno.execPath(),
  "run",
  "-A",
  "--no-check",
  "-c",
  join(ROOT, "deno.json"),
  join(ROOT, "tests/interop/erasure_job.ts"),
];

function filesUnder(folder: string): string[] {
  return readdirSync(folder, { recursive: true, withFileTypes: true }).filter((one) => one.isFile())
    .map(({ parentPath, name }) => join(parentPath, name));
}

/** The cache's file has no name, but this process has it open. */
function cacheFiles(box: Sandbox): Uint8Array[] {
  return [...Deno.readDirSync("/proc/self/fd")].map(({ name }) => `/proc/self/fd/${name}`).flatMap((path) => {
    try {
      return Deno.readLinkSync(path).startsWith(box.path("freshet-cache-")) ? [Deno.readFileSync(path)] : [];
    } catch {
      // The listing's own descriptor has been closed.
      return [];
    }
  });
}

async function search(box: Sandbox, db) {
  using kv = await Deno.openKv(box.path("freshet.db"));
  const lake = filesUnder(box.path("lake")).map((path) => [path, Deno.readFileSync(path)]);
  return {
    kv: [...markersInKv(await Array.fromAsync(kv.list({ prefix: [] })), MARKERS)],
    lake: [...await markersInLake(lake, MARKERS)],
    cache: cacheFiles(box).flatMap((bytes) => [...markersInCacheFile(bytes, MARKERS)]),
    backup: [...await markersInBackup(await new Response(db.backup()).bytes(), MARKERS)],
  };
}

/** Every snapshot that the lake of table `t` has left, as the metadata file whose newest it is. */
function snapshotsOf(box: Sandbox): string[] {
  const files = filesUnder(box.path("lake")).filter((path) => /\/t-[^/]+\/metadata\/v\d+\.metadata\.json$/.test(path));
  const all = files.map((path) => ({ path, ...JSON.parse(Deno.readTextFileSync(path)) }));
  const listed = new Set(all.flatMap(({ snapshots }) => snapshots.map((snapshot) => snapshot["snapshot-id"])));
  assert.deepEqual(listed, new Set(all.map((json) => json["current-snapshot-id"])));
  return files;
}

const asText = (rows) => rows.map(({ id, user, note, n }) => [id, user, note, n].join()).sort();

for (const [kind, fill] of Object.entries({ "a primary-key table": (db) => fillKeyed(db), "a log": fillLog })) {
  Deno.test(`an erasure from ${kind} leaves no marker, though upkeep is killed again and again`, async () => {
    await using box = new Sandbox();
    // It starts in the past, so that retention has moved a log's first rows to the lake by now.
    let skewMs = -26 * 3_600_000;
    const host = { ...systemHost, now: () => Date.now() + skewMs };
    await using db = await openWith({ kv: box.path("freshet.db"), upkeep: false }, { host, tuning: TUNING });
    await fill(db, { advance: (ms) => skewMs += ms });
    const kept = await survivors(db);
    const before = await search(box, db);
    assert.equal(before.kv.length, MARKERS.length);
    for (const [place, found] of Object.entries(before)) assert(found.length > 0, `no marker in the ${place}`);

    let kills = 0;
    for (let args = ["2", JSON.stringify(WHERE)]; (await db.table("t").describe()).erasing || kills === 0;) {
      const { code, stdout, stderr } = await box.start([...JOB, ...args]).ended;
      assert(code === 137 || stdout.includes("done"), stderr);
      assert(++kills < 100, "the erasure gets nowhere");
      args = [`${10 + kills}`];
    }
    assert(kills > 5, `${kills}`);
    skewMs = 0;
    assert.deepEqual(await contents(db), kept);
    assert.deepEqual(await search(box, db), { kv: [], lake: [], cache: [], backup: [] });

    const reads = snapshotsOf(box).map((metadata) => ({ metadata }));
    box.write("reads.json", JSON.stringify({ reads }));
    for (const engine of ["pyiceberg", "duckdb"]) {
      const found = JSON.parse(
        await python(new URL("lake_readers.py", import.meta.url), [engine, box.path("reads.json")]),
      );
      assert.deepEqual(found.map(asText), reads.map(() => asText(kept.rows)), engine);
    }
  });
}
