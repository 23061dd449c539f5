// The lake's assertions fire, and a missing file is told from a damaged one.
import { OpenFiles } from "../../actors/lake/open_files.ts";
import { Site } from "../../actors/lake/site.ts";
import { systemHost } from "../../storage/host.ts";
import { LakeContents, writeContents } from "../../storage/lake/contents.ts";
import { icebergSchema } from "../../storage/lake/iceberg_types.ts";
import { Namer } from "../../storage/lake/names.ts";
import { MissingFromLake, TableFolder } from "../../storage/lake/object_store.ts";
import { lakePartition } from "../../storage/lake/partition_tuple.ts";
import { buildDeletes } from "../../storage/lake/position_deletes.ts";
import { assert, bug, failure } from "../support/assert.ts";
import { MemoryStore } from "./memory_store.ts";

const pause = () => Promise.resolve();
const columns = [{ id: 1, name: "n", type: { kind: "int32" }, nullable: false }];
const partition = lakePartition(0, [], []);

function snapshotOf(...files) {
  const provenance = { snapshotId: 1, sequence: 1 };
  const facts = { ...provenance, partition, bytes: 1, metrics: "", columnSizes: "", groupOffsets: [] };
  return writeContents(new TableFolder(new MemoryStore(), "t"), new Namer(1, systemHost), LakeContents.EMPTY, {
    ...provenance,
    added: files.map((file, at) => ({ ...facts, name: `data/${at}`, ...file })),
    removed: new Set(),
    schema: icebergSchema({ id: 0, columns }, []),
    specs: [{ specId: 0, fields: [] }],
  });
}

Deno.test("no snapshot has an offset twice", async () => {
  const from = (firstOffset) => ({ rows: 10, origin: { shard: "g.0", firstOffset } });
  await snapshotOf(from(10), from(0));
  await bug(/one offset/, () => snapshotOf(from(9), from(0)));
});

Deno.test("no snapshot deletes a row that it lacks, or one row twice", async () => {
  const data = { rows: 10, origin: { number: 0 } };
  await snapshotOf(data, { rows: 4, target: "data/0" }, { rows: 6, target: "data/0" });
  await bug(/does not have/, () => snapshotOf(data, { rows: 5, target: "data/0" }, { rows: 6, target: "data/0" }));
  await bug(/does not have/, () => snapshotOf(data, { rows: 1, target: "data/gone" }));
  assert.equal((await buildDeletes("url", [3, 0, 2], pause)).rows, 3);
  await bug(/twice/, () => buildDeletes("url", [3, 0, 3], pause));
});

Deno.test("an open file is never replaced", async () => {
  const files = new OpenFiles({ metadata: { columns }, site: { pause } });
  files.open("a", partition, { number: 0 });
  files.open("b", partition, { number: 1 });
  await bug(/open one/, () => files.open("a", partition, { number: 2 }));
});

Deno.test("new metadata needs a higher version, and is not written without one", async () => {
  const store = new MemoryStore();
  const site = new Site({}, store, pause);
  const head = { record: { version: 3 }, folder: site.folder("t") };
  await bug(/does not rise/, () => site.commit(head, { version: 3, metadata: "commits/x" }, {}));
  assert.equal(store.files.size, 0);
});

Deno.test("a missing file is corrupt to callers, but only it can have been swept", async () => {
  const folder = new TableFolder(new MemoryStore(), "t");
  await folder.write("short", new Uint8Array(1));
  const isMissing = async (read) => await failure("corrupt", read) instanceof MissingFromLake;
  assert.equal(await isMissing(() => folder.read("gone")), true);
  assert.equal(await isMissing(() => folder.read("short", { start: 0, end: 2 })), false);
  assert.equal(
    await isMissing(() => folder.decode("short", (bytes) => JSON.parse(new TextDecoder().decode(bytes)))),
    false,
  );
});
