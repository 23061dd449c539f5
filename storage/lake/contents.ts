// The files of one snapshot, and how the next snapshot's manifests follow from them.
import { assert } from "../errors.ts";
import type { PartitionSpec } from "../schema/partition_spec.ts";
import type { IcebergSchema } from "./iceberg_types.ts";
import {
  ADDED,
  decodeManifest,
  DELETED,
  encodeManifest,
  EXISTING,
  type LakeFile,
  type ManifestEntry,
  type ManifestFiles,
  type ManifestShape,
  type Provenance,
} from "./manifest.ts";
import {
  decodeManifestList,
  deletedEntries,
  encodeManifestList,
  type ManifestRef,
  manifestRef,
} from "./manifest_list.ts";
import type { ArchiveOrigin, LogOrigin, Namer } from "./names.ts";
import { inParallel, type TableFolder } from "./object_store.ts";
import { encodeSummaries, lakePartition } from "./partition_tuple.ts";

/** What a removed file makes us rewrite, at most. */
const MANIFEST_FILES_MAX = 1024;
/** About what a file takes in memory, besides its metrics. */
const FILE_BYTES = 600;

type IcebergManifest = ManifestRef & ManifestFiles;

export type LogFile = LakeFile & { readonly origin: LogOrigin };
export type ArchivedFile = LakeFile & { readonly origin: ArchiveOrigin };

export function endOffset({ origin, rows }: LogFile): number {
  return origin.endOffset ?? origin.firstOffset + rows;
}

export function rowsIn(files: readonly LakeFile[]): number {
  return files.reduce((sum, { rows }) => sum + rows, 0);
}

export class LakeContents {
  static readonly EMPTY: LakeContents = new LakeContents("", []);
  readonly files: readonly LakeFile[];
  /** Each log bucket's files, in offset order. */
  readonly byShard = new Map<string, LogFile[]>();
  /** A primary-key table's files of live rows, and of archived ones. */
  readonly byNumber = new Map<number, LakeFile>();
  readonly archived: ArchivedFile[] = [];
  /** Each data file's delete files, by its name. */
  readonly deletesOf: ReadonlyMap<string | undefined, readonly LakeFile[]>;
  /** The names of the manifest list and its manifests. */
  readonly metadataNames: readonly string[];

  constructor(readonly list: string, readonly manifests: readonly IcebergManifest[]) {
    this.files = manifests.flatMap(({ files }) => files);
    this.deletesOf = Map.groupBy(this.files.filter(({ target }) => target), ({ target }) => target);
    this.metadataNames = [list, ...manifests.map(({ name }) => name)];
    for (const file of this.files) {
      if (!file.origin) continue;
      if ("number" in file.origin) this.byNumber.set(file.origin.number, file);
      else if ("archive" in file.origin) this.archived.push(file as ArchivedFile);
      else if (this.byShard.has(file.origin.shard)) this.byShard.get(file.origin.shard)!.push(file as LogFile);
      else this.byShard.set(file.origin.shard, [file as LogFile]);
    }
    for (const files of this.byShard.values()) files.sort((a, b) => a.origin.firstOffset - b.origin.firstOffset);
  }

  /** Reads only the manifests that `known` lacks. */
  static async load(folder: TableFolder, list: string, known = LakeContents.EMPTY): Promise<LakeContents> {
    if (known.list === list) return known;
    const held = new Map(known.manifests.map((manifest) => [manifest.name, manifest]));
    const manifests = await inParallel(
      await folder.decode(list, decodeManifestList),
      async (ref) => held.get(ref.name) ?? { ...ref, ...await folder.decode(ref.name, decodeManifest) },
    );
    return new LakeContents(list, manifests);
  }

  get memoryBytes(): number {
    return this.files.reduce(
      (sum, file) => sum + FILE_BYTES + file.metrics.length + file.columnSizes.length,
      FILE_BYTES,
    );
  }

  deletedRows({ name }: LakeFile): number {
    return rowsIn(this.deletesOf.get(name) ?? []);
  }
}

interface SnapshotEdit extends Provenance {
  readonly added: readonly LakeFile[];
  /** Names. The files of a spec that is not among `specs` go too. */
  readonly removed: ReadonlySet<string>;
  readonly schema: IcebergSchema;
  readonly specs: readonly PartitionSpec[];
  /** Leaves out the entries of files that earlier snapshots removed, which have those files' bounds. */
  readonly scrubs?: boolean;
}

/** Whether the spec has lost its fields since the manifest was written, as a removed one with archived rows does. */
function hasLostFields({ summaries }: IcebergManifest, { fields }: PartitionSpec): boolean {
  return fields.length === 0 && summaries !== encodeSummaries([], []);
}

/**
 * The manifests to write again: those that are due, and small ones, which are folded in like the
 * digits of a binary counter, so that a snapshot has few manifests and a file is rewritten only a few times.
 */
function toRewrite(
  manifests: readonly IcebergManifest[],
  added: number,
  isDue: (manifest: IcebergManifest) => boolean,
): Set<IcebergManifest> {
  const chosen = new Set(manifests.filter(isDue));
  let files = [...chosen].reduce((sum, manifest) => sum + manifest.files.length, added);
  for (const manifest of manifests.toSorted((a, b) => a.files.length - b.files.length)) {
    if (chosen.has(manifest)) continue;
    if (manifest.files.length > Math.min(files, MANIFEST_FILES_MAX / 2)) break;
    chosen.add(manifest);
    files += manifest.files.length;
  }
  return chosen;
}

/** Readers would take a snapshot that breaks these, and give wrong rows. */
function assertSound(contents: LakeContents): void {
  for (const files of contents.byShard.values()) {
    const areApart = files.every((file, at) => at === 0 || endOffset(files[at - 1]) <= file.origin.firstOffset);
    assert(areApart, "two lake files hold one offset");
  }
  const rowsOf = new Map(contents.files.map(({ name, rows }) => [name, rows]));
  for (const [target, deletes] of contents.deletesOf) {
    assert(rowsIn(deletes) <= (rowsOf.get(target!) ?? 0), "the lake deletes rows that it does not have");
  }
}

/** Writes the manifests and the manifest list of the snapshot that follows `base`. */
export async function writeContents(
  folder: TableFolder,
  namer: Namer,
  base: LakeContents,
  edit: SnapshotEdit,
): Promise<LakeContents> {
  const { schema, snapshotId, sequence, removed } = edit;
  const kept: IcebergManifest[] = [];
  const drafts: { shape: ManifestShape; entries: ManifestEntry[] }[] = [];
  for (const spec of edit.specs) {
    const fitted = (file: LakeFile): LakeFile =>
      file.partition.cells.length > spec.fields.length
        ? { ...file, partition: lakePartition(spec.specId, [], []) }
        : file;
    for (const deletes of [false, true]) {
      const added = edit.added.filter((file) => file.partition.specId === spec.specId && !!file.target === deletes);
      const before = base.manifests.filter((ref) => ref.specId === spec.specId && ref.deletes === deletes);
      const rewritten = toRewrite(
        before,
        added.length,
        (manifest) =>
          manifest.outdated || manifest.files.some(({ name }) => removed.has(name)) || hasLostFields(manifest, spec) ||
          (edit.scrubs === true && deletedEntries(manifest) > 0),
      );
      kept.push(...before.filter((manifest) => !rewritten.has(manifest)));
      const entries = [...rewritten].flatMap(({ files }) => files)
        .map((file): ManifestEntry => ({ status: removed.has(file.name) ? DELETED : EXISTING, file: fitted(file) }))
        .concat(added.map((file) => ({ status: ADDED, file: fitted(file) })))
        // Neighbouring partitions in one manifest give it a narrow summary.
        .sort(({ file: a }, { file: b }) =>
          a.partition.key < b.partition.key ? -1 : +(a.partition.key > b.partition.key)
        );
      for (let start = 0; start < entries.length; start += MANIFEST_FILES_MAX) {
        const shape = { schema, spec, deletes, snapshotId, folder };
        drafts.push({ shape, entries: entries.slice(start, start + MANIFEST_FILES_MAX) });
      }
    }
  }
  const written = await inParallel(drafts, async ({ shape, entries }): Promise<IcebergManifest> => {
    const [name, bytes] = [namer.manifest(), encodeManifest(shape, entries)];
    await folder.write(name, bytes);
    const files = entries.filter(({ status }) => status !== DELETED).map(({ file }) => file);
    return { ...manifestRef({ name, bytes: bytes.length, sequence }, shape, entries), files, outdated: false };
  });
  const manifests = [...written, ...kept];
  const contents = new LakeContents(namer.manifestList(), manifests);
  assertSound(contents);
  await folder.write(contents.list, encodeManifestList(edit, manifests, folder));
  return contents;
}
