// A restore fills new key spaces that no table owns, and gives them their names once the whole backup has proved sound.
import { conflict, FreshetError, invalid } from "../../storage/errors.ts";
import { backOff, randomId } from "../../storage/host.ts";
import { Blobs } from "../../storage/kv/blobs.ts";
import { type Commit, inCommits, type Put, together } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { keys, TableKeys } from "../../storage/kv/keys.ts";
import { encodeRecord, parseJsonBytes, recordOf } from "../../storage/kv/records.ts";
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

/** One table's new key space, which is an orphan until it is published. */
class Space {
  readonly keys: TableKeys;
  #orphan: KvEntry;
  #metadata: TableMetadata | undefined;

  constructor(private readonly context: Context, readonly listed: ListedTable) {
    checkTableName(listed?.name);
    checkFeatures("restore", listed.name, listed.features);
    this.keys = new TableKeys(randomId(context.host));
    this.#orphan = { key: keys.orphan(this.keys.space), value: null, versionstamp: null };
  }

  /** Tells the sweeper that the restore is making progress. */
  async touch(): Promise<void> {
    const record: Orphan = { time: this.context.host.now(), restoring: true };
    const sets: Put[] = [[this.#orphan.key, encodeRecord(record)]];
    await this.context.store.tryCommit("restore", { checks: [this.#orphan], sets });
    await this.checkHeld();
  }

  async fill(relative: readonly Put[]): Promise<void> {
    const puts = relative.map(([key, value]): Put => [[...this.keys.root, ...key], value]);
    for (const sets of inCommits(puts, (size, [key, value]) => size.add(key, value.length))) {
      while (!await this.context.store.tryCommit("restore", { checks: [this.#orphan], sets })) await this.checkHeld();
    }
  }

  async checkHeld(): Promise<void> {
    this.#orphan = await this.context.store.get(this.#orphan.key);
    if (recordOf<Orphan>(this.#orphan)?.restoring) return;
    const why = "it stalled for longer than the grace period, and was swept. Restore again.";
    throw new FreshetError("unavailable", `Cannot restore ${this.listed.name}: ${why}`);
  }

  /** Call it once the space is full, and before `publishing`. */
  async loadMetadata(): Promise<TableMetadata> {
    const blobs = new Blobs(this.context.store, this.keys);
    this.#metadata = TableMetadata.fromJSON(parseJsonBytes(await blobs.read(this.listed.metadata)));
    if (this.#metadata.name !== this.listed.name) throw damaged("a table is listed under another's name");
    return this.#metadata;
  }

  publishing(): Commit {
    const { id, era, layout, metadata } = this.listed;
    const current: Current = { id, space: this.keys.space, era: era + 1, layout, metadata };
    const note = writeNote(this.listed.name, this.context.host.now());
    return { sets: [currentPut(current, this.#metadata!), note], deletes: [this.#orphan.key] };
  }

  /** Makes it due for the next sweep, unless it has been published. Best effort: it is swept in the end anyway. */
  async abandon(): Promise<void> {
    const { store, host, tuning } = this.context;
    if (this.#orphan.value) await store.commit(abandonRestore(this.#orphan, host.now() - tuning.graceMs));
  }
}

/** Returns the names of the tables. */
export async function restore(
  context: Context,
  backup: ReadableStream<Uint8Array> | Uint8Array,
  signal: AbortSignal,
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
    return await restoreTables(context, reader, signal);
  } finally {
    signal.removeEventListener("abort", stop);
    stop();
  }
}

async function restoreTables(context: Context, reader: BackupReader, signal: AbortSignal): Promise<string[]> {
  const { host, tuning } = context;
  const spaces = (await reader.start()).map((listed) => new Space(context, listed));
  await arePublished(context, spaces);
  try {
    let touchedAt = -Infinity;
    for await (const { table, sets } of reader.puts()) {
      signal.throwIfAborted();
      if (!spaces[table]) throw damaged("a block of the backup is of no table");
      if (Math.abs(host.now() - touchedAt) > tuning.stageMs / 8) {
        touchedAt = host.now();
        for (const space of spaces) await space.touch();
      }
      await spaces[table].fill(sets);
    }
    const commits = inCommits(await families(spaces), (size, family) => {
      for (const space of family) size.addCommit(space.publishing());
    });
    for (const commit of commits) await publish(context, commit.flat());
  } catch (error) {
    for (const space of spaces) await space.abandon();
    throw error;
  }
  return spaces.map(({ listed }) => listed.name).sort();
}

/** Each table with its views and rollups, and theirs. Hundreds of tables take several commits, and none may part a family. */
async function families(spaces: readonly Space[]): Promise<Space[][]> {
  const familyOf = new Map<string, Space[]>();
  for (const space of spaces) {
    const { source } = await space.loadMetadata();
    const family = (source && familyOf.get(source.sourceId)) ?? [];
    family.push(space);
    familyOf.set(space.listed.id, family);
  }
  return [...new Set(familyOf.values())];
}

/** Whether these spaces have their names. A name that another table has is a `conflict`. */
async function arePublished({ store }: Context, spaces: readonly Space[]): Promise<boolean> {
  const found = (await store.getMany(spaces.map(({ listed }) => keys.table(listed.name)))).map(currentOf);
  if (spaces.some((space, at) => found[at]?.space === space.keys.space)) return true;
  const taken = spaces.filter((_, at) => found[at]).map(({ listed }) => listed.name);
  if (taken.length === 0) return false;
  const mend = "Drop them first, or restore into another database.";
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
