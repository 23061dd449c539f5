// A restore fills new key spaces that no table owns, and gives them their names once the whole backup has proved sound.
import { concat } from "../../storage/codec/concat.ts";
import { unframe } from "../../storage/codec/frame.ts";
import { conflict, FreshetError, invalid } from "../../storage/errors.ts";
import { backOff, randomId } from "../../storage/host.ts";
import { blobPuts, type BlobRef } from "../../storage/kv/blobs.ts";
import { type Commit, inCommits, type Put, together } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { keys, TableKeys } from "../../storage/kv/keys.ts";
import { encodeRecord, jsonBytes, parseJsonBytes, recordOf } from "../../storage/kv/records.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { writeNote } from "../../storage/kv/write_notes.ts";
import { checkTableName } from "../../storage/schema/definition.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import type { Context } from "../context.ts";
import { abandonRestore, type Orphan } from "../metadata/catalog.ts";
import { checkFeatures } from "../metadata/features.ts";
import { type Current, currentOf, currentPut } from "../metadata/table_state.ts";
import { BackupReader, damaged, type ListedTable } from "./format.ts";
import { Identities, isUnder, type TableIdentity } from "./identities.ts";
import { type TableChoice, TableSelection } from "./selection.ts";

/** One table's new key space, which is an orphan until it is published. */
class Space implements TableIdentity {
  readonly keys: TableKeys;
  readonly id: string;
  #orphan: KvEntry;
  /** The chunks of the backup's metadata, in order. They are not stored, since the names in them may change. */
  readonly #metadataChunks: Uint8Array[] = [];
  #stored: { readonly metadata: TableMetadata; readonly blob: BlobRef } | undefined;

  constructor(private readonly context: Context, readonly listed: ListedTable, readonly name: string) {
    checkFeatures("restore", listed.name, listed.features);
    this.keys = new TableKeys(randomId(context.host));
    this.id = name === listed.name ? listed.id : this.keys.space;
    this.#orphan = { key: keys.orphan(this.keys.space), value: null, versionstamp: null };
  }

  /** Tells the sweeper that the restore is making progress. */
  async touch(): Promise<void> {
    const record: Orphan = { time: this.context.host.now(), restoring: true };
    const sets: Put[] = [[this.#orphan.key, encodeRecord(record)]];
    await this.context.store.tryCommit("restore", { checks: [this.#orphan], sets });
    await this.checkHeld();
  }

  async fill(relative: readonly Put[], identities: Identities): Promise<void> {
    const puts = relative.flatMap((put): Put[] => {
      const isMetadata = isUnder(put[0], (keys) => [...keys.all("chunk"), this.listed.metadata.id]);
      if (isMetadata) return this.#takeMetadataChunk(put, identities);
      const [key, value] = identities.put(put);
      return [[[...this.keys.root, ...key], value]];
    });
    for (const sets of inCommits(puts, (size, [key, value]) => size.add(key, value.length))) {
      while (!await this.context.store.tryCommit("restore", { checks: [this.#orphan], sets })) await this.checkHeld();
    }
  }

  async checkHeld(): Promise<void> {
    this.#orphan = await this.context.store.get(this.#orphan.key);
    if (recordOf<Orphan>(this.#orphan)?.restoring) return;
    const why = "it stalled for longer than the grace period, and was swept. Restore again.";
    throw new FreshetError("unavailable", `Cannot restore ${this.name}: ${why}`);
  }

  /** Ask once the space is full. */
  get metadata(): TableMetadata {
    if (!this.#stored) throw damaged("a table in the backup has no metadata");
    return this.#stored.metadata;
  }

  publishing(): Commit {
    const { id, name, metadata, listed: { era, layout } } = this;
    const current: Current = { id, space: this.keys.space, era: era + 1, layout, metadata: this.#stored!.blob };
    const note = writeNote(name, this.context.host.now());
    return { sets: [currentPut(current, metadata), note], deletes: [this.#orphan.key] };
  }

  /** Makes it due for the next sweep, unless it has been published. Best effort: it is swept in the end anyway. */
  async abandon(): Promise<void> {
    const { store, host, tuning } = this.context;
    if (this.#orphan.value) await store.commit(abandonRestore(this.#orphan, host.now() - tuning.graceMs));
  }

  /** With the last chunk, it gives the metadata that the table has here. */
  #takeMetadataChunk([, value]: Put, identities: Identities): Put[] {
    if (this.#metadataChunks.push(value) !== this.listed.metadata.chunks) return [];
    const bytes = concat(this.#metadataChunks.splice(0).map((chunk) => unframe(chunk)));
    const original = TableMetadata.fromJSON(parseJsonBytes(bytes));
    if (original.name !== this.listed.name) throw damaged("a table is listed under another's name");
    const metadata = identities.metadata(this.listed.id, original);
    const id = randomId(this.context.host);
    const puts = blobPuts(this.keys, id, 0, jsonBytes(metadata));
    this.#stored = { metadata, blob: { id, chunks: puts.length } };
    return puts;
  }
}

/** Returns the names that the tables have here. */
export async function restore(
  context: Context,
  backup: ReadableStream<Uint8Array> | Uint8Array,
  signal: AbortSignal,
  choice: TableChoice = {},
): Promise<string[]> {
  if (!(backup instanceof ReadableStream || backup instanceof Uint8Array)) {
    throw invalid(`Cannot restore ${show(backup)}: pass a backup as a stream or as bytes.`);
  }
  const stream = (backup instanceof Uint8Array ? ReadableStream.from([backup]) : backup).getReader();
  const stop = (): void => void stream.cancel().catch(() => {});
  signal.addEventListener("abort", stop);
  try {
    const reader = new BackupReader(async () => {
      const piece = signal.aborted ? undefined : (await stream.read()).value;
      signal.throwIfAborted();
      if (piece === undefined || piece instanceof Uint8Array) return piece;
      throw invalid(`Cannot restore a stream of ${show(piece)}: pass a stream of bytes.`);
    });
    return await restoreTables(context, reader, new TableSelection(choice), signal);
  } finally {
    signal.removeEventListener("abort", stop);
    stop();
  }
}

async function restoreTables(
  context: Context,
  reader: BackupReader,
  selection: TableSelection,
  signal: AbortSignal,
): Promise<string[]> {
  const { host, tuning } = context;
  const listed = await reader.start();
  for (const table of listed) checkTableName(table?.name);
  const names = selection.namesFor(listed.map(({ name }) => name));
  const spaceAt = listed.map((table) =>
    names.has(table.name) ? new Space(context, table, names.get(table.name)!) : undefined
  );
  const spaces = spaceAt.filter((space) => space !== undefined);
  const identities = new Identities(new Map(spaces.map(({ listed, id, name }) => [listed.id, { id, name }])));
  await arePublished(context, spaces);
  try {
    let touchedAt = -Infinity;
    for await (const { table, sets } of reader.puts()) {
      signal.throwIfAborted();
      if (!listed[table]) throw damaged("a block of the backup is of no table");
      if (Math.abs(host.now() - touchedAt) > tuning.stageMs / 8) {
        touchedAt = host.now();
        for (const space of spaces) await space.touch();
      }
      // The blocks of a table that is not picked still count towards the checksum.
      await spaceAt[table]?.fill(sets, identities);
    }
    const commits = inCommits(families(spaces), (size, family) => {
      for (const space of family) size.addCommit(space.publishing());
    });
    for (const commit of commits) await publish(context, commit.flat());
  } catch (error) {
    for (const space of spaces) await space.abandon();
    throw error;
  }
  return spaces.map(({ name }) => name).sort();
}

/** Each table with its views and rollups, and theirs. Hundreds of tables take several commits, and none may part a family. */
function families(spaces: readonly Space[]): Space[][] {
  const familyOf = new Map<string, Space[]>();
  for (const space of spaces) {
    const { source } = space.metadata;
    const family = (source && familyOf.get(source.sourceId)) ?? [];
    family.push(space);
    familyOf.set(space.id, family);
  }
  return [...new Set(familyOf.values())];
}

/** Whether these spaces have their names. A name that another table has is a `conflict`. */
async function arePublished({ store }: Context, spaces: readonly Space[]): Promise<boolean> {
  const found = (await store.getMany(spaces.map(({ name }) => keys.table(name)))).map(currentOf);
  if (spaces.some((space, at) => found[at]?.space === space.keys.space)) return true;
  const taken = spaces.filter((_, at) => found[at]).map(({ name }) => name);
  if (taken.length === 0) return false;
  const mend = "Leave them out, restore them under other names, or drop them first.";
  throw conflict("in_use", `Cannot restore: the database has these tables already: ${taken.join(", ")}. ${mend}`);
}

/** Creating a table and abandoning a restore both rewrite the catalog key, so one check covers every name and orphan. */
async function publish(context: Context, spaces: readonly Space[]): Promise<void> {
  const { store, host } = context;
  for (let attempt = 0;; attempt++) {
    const catalog = await store.get(keys.catalog());
    if (await arePublished(context, spaces)) return;
    await Promise.all(spaces.map((space) => space.checkHeld()));
    const claim: Commit = { checks: [catalog], sets: [[catalog.key, encodeRecord(spaces[0].keys.space)]] };
    const outcome = await store.commit(together(claim, ...spaces.map((space) => space.publishing())));
    if (outcome.kind === "landed" || await arePublished(context, spaces)) return;
    if (outcome.kind === "unknown") throw unavailable("restore", outcome.cause);
    await backOff(host, attempt);
  }
}
