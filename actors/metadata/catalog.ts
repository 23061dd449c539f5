// Creating, altering and dropping tables. A table's name leads straight to its `current` record.
import { conflict, hasCode, invalid } from "../../storage/errors.ts";
import { backOff, randomId } from "../../storage/host.ts";
import { Blobs, Stage } from "../../storage/kv/blobs.ts";
import { type Check, type Commit, type Put, together } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { keys, TableKeys } from "../../storage/kv/keys.ts";
import { encodeRecord, jsonBytes } from "../../storage/kv/records.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { discard } from "../../storage/kv/trash.ts";
import { writeNote } from "../../storage/kv/write_notes.ts";
import type { Alteration, ResolvedDefinition } from "../../storage/schema/definition_types.ts";
import { alterMetadata, MetadataBuilder } from "../../storage/table/builder.ts";
import { cannotEvolve, evolveMetadata } from "../../storage/table/evolution.ts";
import { fittedToSource } from "../../storage/table/rollup_select.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import { isSameView, viewMetadata, type ViewTable } from "../../storage/views/definition.ts";
import type { Context } from "../context.ts";
import { abortHoldsOn } from "../wal/holds.ts";
import { alarm, NOTE_LASTS_MS } from "./alarm.ts";
import { comparableRollups, comparableViews } from "./declaration.ts";
import { checkDependentsFollow } from "./dependent_checks.ts";
import { bucketCount, bucketTotal } from "./generation.ts";
import { listPartitions, partitionId, partitionPut, partitionRanges } from "./partitions.ts";
import { commitOnce } from "./receipts.ts";
import { ifTableExists, type TableActor } from "./table_actor.ts";
import { type Current, currentPut, decodeCurrent, type TableState } from "./table_state.ts";

/** A key space that no table owns. The sweeper empties it once the grace period after `time` is over. */
export interface Orphan {
  readonly time: number;
  /** A restore is filling it, and publishes only while that is so. */
  readonly restoring?: true;
}

/** Makes a restore's key space plain garbage as of `time`. The restore checks the catalog, so it cannot publish now. */
export function abandonRestore(orphan: Check, time: number): Commit {
  const sets: Put[] = [[orphan.key, encodeRecord({ time } satisfies Orphan)], [keys.catalog(), encodeRecord(time)]];
  return { checks: [orphan], sets };
}

/** A stale instance may stage data in a space that was swept long ago. If `current` shows so, it is swept again. */
export async function reopenOrphan({ store, keys: { space } }: Blobs, current: KvEntry): Promise<void> {
  if (decodeCurrent(current)?.space === space) return;
  await store.commit({ sets: [[keys.orphan(space), encodeRecord({ time: store.host.now() } satisfies Orphan)]] });
}

type Tables = (name: string) => TableActor;
type Edit = { metadata: TableMetadata; also?: Commit };

export async function listTables({ store }: Context): Promise<string[]> {
  return (await Array.fromAsync(store.list(keys.tables()))).map(({ key }) => key.at(-1) as string);
}

/** A fresh, unsealed state, or undefined if there is no such table. */
function settled(table: TableActor): Promise<TableState | undefined> {
  return ifTableExists(table.latestUnsealed());
}

/** The part of a commit that makes `metadata` the table's, provided that `state` is still its state. */
async function replacing(state: TableState, metadata: TableMetadata): Promise<Commit> {
  const stage = new Stage(state.blobs);
  const current = { ...state.current, metadata: stage.addBlob(jsonBytes(metadata)) };
  const sets = [
    currentPut(current, metadata),
    discard(state.blobs, { blobs: [state.current.metadata] }),
    writeNote(metadata.name, state.blobs.store.host.now()),
  ];
  return together({ checks: [state.check], sets }, await stage.publishing());
}

function isViewDefinition(definition: ResolvedDefinition | ViewTable): definition is ViewTable {
  return definition.view !== undefined;
}

function matches(existing: TableMetadata, definition: ResolvedDefinition | ViewTable, source?: TableMetadata): boolean {
  return isViewDefinition(definition) ? isSameView(existing, definition, source) : existing.matches(definition, source);
}

/** Returns whether this call created it. With `given`, the fields that the program gave, a table that is there evolves. */
export async function createTable(
  tables: Tables,
  definition: ResolvedDefinition | ViewTable,
  given?: ReadonlySet<string>,
): Promise<boolean> {
  const { name } = definition;
  const { host, store } = tables(name).context;
  let space = randomId(host);
  for (let attempt = 0;; attempt++) {
    const existing = await settled(tables(name));
    if (existing?.current.space === space) return true;
    const source = existing?.metadata.source && await settled(tables(existing.metadata.source.sourceName));
    if (existing && given) {
      const edit = await evolution(tables, existing, source?.metadata, definition, given);
      if (!edit || await tryEdit(tables(name), existing, edit)) return false;
      await backOff(host, attempt);
      continue;
    }
    if (existing) {
      if (matches(existing.metadata, definition, source?.metadata)) return false;
      const { indexes } = existing.metadata.definition();
      const mend = matches(existing.metadata, { ...definition, indexes } as typeof definition, source?.metadata)
        ? "Only its indexes differ: change those with alter's addIndexes and dropIndexes."
        : existing.metadata.view
        ? "A view's query cannot be altered: drop it first, or choose another name. For its settings, use alter or rescale."
        : "Alter it, create it with evolve, drop it first, or choose another name.";
      throw conflict("definition_differs", `Cannot create ${name}: it exists with another definition. ${mend}`);
    }
    // The last attempt may have landed after all, and its table been dropped and swept since.
    if (attempt > 0) space = randomId(host);
    const blobs = new Blobs(store, new TableKeys(space));
    if (await commitOnce(blobs, `create ${name}`, await creation(tables, blobs, definition, given !== undefined))) {
      return true;
    }
    await backOff(host, attempt);
  }
}

/** The metadata of a new table with that definition, and the state of the table that it would read. */
async function resolved(
  tables: Tables,
  definition: ResolvedDefinition | ViewTable,
  evolves: boolean,
): Promise<{ metadata: TableMetadata; source: TableState | undefined }> {
  const { name } = definition;
  const isView = isViewDefinition(definition);
  const from = isView ? definition.view.from : definition.rollup?.from;
  const source = from === undefined ? undefined : await settled(tables(from));
  if (from !== undefined && !source) {
    const reads = `its ${isView ? "view" : "rollup"} reads ${JSON.stringify(from)}`;
    throw invalid(`Cannot create ${name}: ${reads}. Create that table first.`);
  }
  const read = source && { id: source.current.id, metadata: source.metadata };
  if (isView) return { metadata: viewMetadata(definition, read!), source };
  const fitted = evolves && source ? fittedToSource(definition, source.metadata.columns) : definition;
  return { metadata: TableMetadata.create(fitted, read), source };
}

/** Undefined if the table has all that the definition does. `source` is what the table reads. */
async function evolution(
  tables: Tables,
  state: TableState,
  source: TableMetadata | undefined,
  definition: ResolvedDefinition | ViewTable,
  given: ReadonlySet<string>,
): Promise<Edit | undefined> {
  const { metadata } = state;
  const alike = isViewDefinition(definition)
    ? comparableViews(metadata, definition, source)
    : comparableRollups(metadata, definition, source);
  const present = alike?.present ?? metadata.definition(source);
  const wanted = alike?.wanted ?? (await resolved(tables, definition, true)).metadata.definition();
  try {
    return await alteration(
      tables,
      state,
      (used) => evolveMetadata(metadata, present, { definition: wanted, given }, used),
    );
  } catch (error) {
    // What would be found without `evolve` is found with it, such as the first definition after a rename.
    if (hasCode(error, "conflict") && matches(metadata, definition, source)) return undefined;
    // A view or a rollup that could not follow, or an index that a view cannot have.
    throw hasCode(error, "invalid") ? cannotEvolve(metadata.name, [error.message.replace(/\.$/, "")]) : error;
  }
}

async function creation(
  tables: Tables,
  blobs: Blobs,
  definition: ResolvedDefinition | ViewTable,
  evolves: boolean,
): Promise<Commit> {
  const { name } = definition;
  const { space } = blobs.keys;
  const isView = isViewDefinition(definition);
  const { metadata, source } = await resolved(tables, definition, evolves);
  const stage = new Stage(blobs);
  const current: Current = { id: space, space, era: 0, layout: 0, metadata: stage.addBlob(jsonBytes(metadata)) };
  const sets: Put[] = [currentPut(current, metadata), [keys.catalog(), encodeRecord(space)]];
  const now = blobs.store.host.now();
  // Writers may keep the note new, so only the alarm shows in the backlog if no pass ever comes.
  sets.push(writeNote(name, now), alarm(name, now, now + NOTE_LASTS_MS));
  if (metadata.defaultSpec.fields.length === 0) {
    const { buckets } = metadata.data;
    const live = { id: randomId(blobs.store.host), buckets, since: 0 };
    sets.push(partitionPut(blobs.keys, { ...partitionId(metadata.defaultSpec, []), live }));
    sets.push(bucketCount(blobs.keys, bucketTotal(buckets)));
  }
  // A remote KV may send the commit again once the table has been dropped. It would then bring back a table in a key
  // space that the sweeper is about to empty.
  const checks = [keys.table(name), keys.orphan(space)].map((key) => ({ key, versionstamp: null }));
  const commit = together({ checks, sets }, await stage.publishing());
  if (!source) return commit;
  const dependent = { id: space, name, columnIds: metadata.source!.sourceColumnIds, ...(isView && { isView }) };
  return together(
    commit,
    await replacing(source, new MetadataBuilder(source.metadata).addDependent(dependent).build()),
  );
}

/** False if another change got in first. */
async function tryEdit(table: TableActor, state: TableState, { metadata, also = {} }: Edit): Promise<boolean> {
  const commit = together(await replacing(state, metadata), also);
  if (!await commitOnce(state.blobs, `alter ${table.name}`, commit)) return false;
  await Promise.all([table.refresh(), abortHoldsOn(state.blobs)]);
  return true;
}

/** Replaces a table's metadata with what `edit` makes of it, if anything, trying again if another change gets in first. */
export async function editTable(
  table: TableActor,
  edit: (state: TableState) => Edit | undefined | Promise<Edit | undefined>,
): Promise<void> {
  for (let attempt = 0;; attempt++) {
    const state = await table.latestUnsealed();
    const edited = await edit(state);
    if (!edited || await tryEdit(table, state, edited)) return;
    await backOff(table.context.host, attempt);
  }
}

async function specsWithData(state: TableState): Promise<Set<number>> {
  const specIds = new Set<number>();
  for (const spec of state.metadata.specs) {
    for await (const { live } of listPartitions(state, partitionRanges([spec]))) {
      if (!live) continue;
      specIds.add(spec.specId);
      break;
    }
  }
  return specIds;
}

/** The edit that `alter` makes, if any, given the partition specs that have data. */
async function alteration(
  tables: Tables,
  state: TableState,
  alter: (specsWithData: ReadonlySet<number>) => TableMetadata | undefined,
): Promise<Edit | undefined> {
  // Creating a partition rewrites the bucket count, so checking that keeps the list of specs with data true.
  const count = await state.blobs.store.get(state.keys.single("buckets"));
  const metadata = alter(await specsWithData(state));
  if (!metadata) return undefined;
  if (metadata.schema !== state.metadata.schema) await checkDependentsFollow(tables, metadata);
  const removesSpecs = state.metadata.specs.some(({ specId }) => !metadata.specById(specId));
  return { metadata, also: removesSpecs ? { checks: [count] } : undefined };
}

export function alterTable(tables: Tables, name: string, change: Alteration): Promise<void> {
  const table = tables(name);
  return editTable(table, (state) =>
    alteration(tables, state, (specsWithData) => (
      alterMetadata(state.metadata, change, { now: table.context.host.now(), specsWithData })
    )));
}

export async function dropTable(tables: Tables, name: string): Promise<void> {
  const table = tables(name);
  const { host, store } = table.context;
  for (let attempt = 0;; attempt++) {
    const { check, current, metadata, blobs } = await table.latestUnsealed();
    if (metadata.data.dependents.length > 0) {
      const names = metadata.data.dependents.map((dependent) => dependent.name).join(", ");
      throw conflict("in_use", `Cannot drop ${name}: it is the source of ${names}. Drop its views and rollups first.`);
    }
    const orphan = keys.orphan(current.space);
    const record = encodeRecord({ time: host.now() } satisfies Orphan);
    let commit: Commit = { checks: [check], deletes: [check.key], sets: [[orphan, record]] };
    const source = metadata.source && await settled(tables(metadata.source.sourceName));
    if (source) {
      const freed = new MetadataBuilder(source.metadata).removeDependent(current.id).build();
      commit = together(commit, await replacing(source, freed));
    }
    const outcome = await store.commit(commit);
    if (outcome.kind === "landed" || (await store.get(orphan)).value) {
      // Finding the table gone makes this instance forget it.
      await Promise.all([settled(table), abortHoldsOn(blobs)]);
      return;
    }
    if (outcome.kind === "unknown") throw unavailable(`drop ${name}`, outcome.cause);
    await backOff(host, attempt);
  }
}
