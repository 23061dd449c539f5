// One attempt at a table's next snapshot. Its files are orphans until it commits, so it is safe to abandon at any point.
import { crc32 } from "node:zlib";
import { LakeContents, rowsIn, writeContents } from "../../storage/lake/contents.ts";
import { icebergSchema } from "../../storage/lake/iceberg_types.ts";
import { KeyIndex } from "../../storage/lake/key_index.ts";
import type { LakeFile } from "../../storage/lake/manifest.ts";
import { Namer } from "../../storage/lake/names.ts";
import type { ParquetFile } from "../../storage/lake/parquet_out.ts";
import type { LakePartition } from "../../storage/lake/partition_tuple.ts";
import {
  newSnapshotId,
  newUuid,
  nextTableJson,
  snapshotSummary,
  type TableShape,
} from "../../storage/lake/table_json.ts";
import type { PartitionSpec } from "../../storage/schema/partition_spec.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { publishedVersion } from "./progress.ts";
import type { ErasureProgress, LakeRecord } from "./record.ts";
import { type LakeHead, readTableJson, type Site } from "./site.ts";

/** Changes whenever the schema or a spec does, or whether rows are archived. */
export function shapeName({ schema, specs, defaultSpec, ttl }: TableMetadata): string {
  return `${schema.id}/${defaultSpec.specId}/${crc32(JSON.stringify(specs))}${ttl?.archive ? "/archive" : ""}`;
}

/** Whether the lake may have, or be owed, rows that have expired from KV. */
export function archives({ state, record }: LakeHead): boolean {
  return state.metadata.ttl?.archive === true || record?.archive !== undefined;
}

/** How far the lake has come through the table's changes. */
export type DraftProgress = Pick<LakeRecord, "cursor" | "completeThrough" | "restarts">;

type DraftKind =
  | "changes"
  /** Only the files change. */
  | "compaction"
  /** Files lose erased rows. */
  | "erasure"
  /** Manifests lose what they say of files that are gone. */
  | "scrub";

export class LakeDraft {
  readonly metadata: TableMetadata;
  readonly namer: Namer;
  readonly index: KeyIndex;
  hasArchive: boolean;
  erasures: readonly ErasureProgress[] | undefined;
  readonly #snapshotId: number;
  readonly #added = new Map<string, LakeFile>();
  readonly #addedByNumber = new Map<number, LakeFile>();
  readonly #removed = new Set<string>();
  #baseByPartition: Map<string, LakeFile[]> | undefined;
  #nextFile: number;

  /** It follows `parent`, whose files are `base`. With none, it starts the table's history at `version`. */
  private constructor(
    readonly site: Site,
    readonly head: LakeHead,
    readonly base: LakeContents,
    private readonly parent: LakeRecord | undefined,
    version: number,
    private readonly uuid?: string,
  ) {
    const { host, cache } = site.context;
    this.metadata = head.state.metadata;
    this.namer = new Namer(version, host);
    this.index = new KeyIndex(parent?.runs ?? [], { folder: head.folder, namer: this.namer, cache, pause: site.pause });
    this.#snapshotId = newSnapshotId(host);
    this.#nextFile = parent?.nextFile ?? 0;
    this.hasArchive = head.record?.archive !== undefined;
    const open = parent?.erasures?.filter(({ id }) => this.metadata.erasures.some((erasure) => erasure.id === id));
    this.erasures = open?.length ? open : undefined;
    for (const file of base.byNumber.values()) if (!this.metadata.specById(file.partition.specId)) this.remove(file);
  }

  static async following(site: Site, head: LakeHead, parent: LakeRecord): Promise<LakeDraft> {
    return new LakeDraft(site, head, await site.contents(head.folder, parent.list), parent, parent.version + 1);
  }

  /** With `uuid`, it is the same Iceberg table as the one that had it. */
  static first(site: Site, head: LakeHead, version: number, uuid?: string): LakeDraft {
    return new LakeDraft(site, head, LakeContents.EMPTY, undefined, version, uuid);
  }

  get isEmpty(): boolean {
    return this.#added.size === 0 && this.#removed.size === 0;
  }

  /**
   * The spec under which the lake keeps rows of that one. A table removes a spec when it drops or widens one of its
   * columns, and the spec's files then leave. Archived rows must stay, so theirs goes on with no fields, as if
   * unpartitioned.
   */
  specOf(specId: number): PartitionSpec | undefined {
    return this.metadata.specById(specId) ?? (archives(this.head) ? { specId, fields: [] } : undefined);
  }

  /** Whether a file of `base` is still part of the snapshot. */
  keeps({ name }: LakeFile): boolean {
    return !this.#removed.has(name);
  }

  /** A partition's files, in `base` and added since. */
  filesOf({ key }: LakePartition): LakeFile[] {
    this.#baseByPartition ??= Map.groupBy(this.base.files, ({ partition }) => partition.key);
    const added = [...this.#added.values()].filter(({ partition }) => partition.key === key);
    return [...this.#baseByPartition.get(key) ?? [], ...added];
  }

  newFileNumber(): number {
    return this.#nextFile++;
  }

  /** A primary-key table's data file, unless it is removed. */
  numbered(number: number): LakeFile | undefined {
    const file = this.base.byNumber.get(number);
    return file && this.keeps(file) ? file : this.#addedByNumber.get(number);
  }

  async write(
    about: { name: string; partition: LakePartition } & Pick<LakeFile, "origin" | "target">,
    { bytes, ...facts }: ParquetFile,
  ): Promise<void> {
    await this.head.folder.write(about.name, bytes);
    this.add({ ...about, ...facts, bytes: bytes.length });
  }

  /** Adds a file that is in the folder already. */
  add(stored: Omit<LakeFile, "snapshotId" | "sequence">): void {
    const file = { ...stored, snapshotId: this.#snapshotId, sequence: this.namer.version };
    this.#added.set(file.name, file);
    if (file.origin && "number" in file.origin) this.#addedByNumber.set(file.origin.number, file);
    if (file.origin && "archive" in file.origin) this.#nextFile = Math.max(this.#nextFile, file.origin.archive + 1);
  }

  /** A data file takes with it the delete files that `base` has for it. */
  remove(file: LakeFile): void {
    if (!this.#added.delete(file.name)) this.#removed.add(file.name);
    if (file.origin && "number" in file.origin) this.#addedByNumber.delete(file.origin.number);
    for (const deletes of this.base.deletesOf.get(file.name) ?? []) this.#removed.add(deletes.name);
  }

  #shape(): TableShape {
    const { schema, primaryKey, specs, defaultSpec, data } = this.metadata;
    const specIds = new Set([...this.base.files, ...this.#added.values()].map(({ partition }) => partition.specId));
    const former = data.removedSpecs.flatMap(({ specId }) => specIds.has(specId) && this.specOf(specId) || []);
    return {
      // A key that is inserted after it was archived has two rows.
      schema: icebergSchema(schema, this.hasArchive || archives(this.head) ? [] : primaryKey),
      specs: [...specs, ...former],
      defaultSpecId: defaultSpec.specId,
      lastColumnId: data.lastColumnId,
      lastPartitionFieldId: data.lastPartitionFieldId,
    };
  }

  /** False if another commit came first. */
  async commit({ cursor, completeThrough, restarts }: DraftProgress, kind: DraftKind = "changes"): Promise<boolean> {
    const { site, head, base, parent, namer, metadata } = this;
    const { folder } = head;
    const { host } = site.context;
    const shape = this.#shape();
    const sameRows = kind === "compaction" || kind === "scrub";
    const contents = await writeContents(folder, namer, base, {
      ...shape,
      snapshotId: this.#snapshotId,
      sequence: namer.version,
      added: [...this.#added.values()],
      removed: this.#removed,
      scrubs: kind === "scrub",
    });
    const snapshot = {
      "snapshot-id": this.#snapshotId,
      "sequence-number": namer.version,
      "manifest-list": folder.urlOf(contents.list),
      "schema-id": metadata.schema.id,
      "summary": {
        ...snapshotSummary(base, contents, sameRows),
        "freshet.cursor": cursor,
        ...completeThrough && { "freshet.complete-through": completeThrough },
      },
    };
    const before = parent && await readTableJson(folder, parent.metadata);
    const uuid = this.uuid ?? newUuid(host);
    const keepsRows = kind !== "changes" || this.#removed.size === 0;
    const json = nextTableJson(before, { uuid, location: folder.url, shape, snapshot, keepsRows }, host);
    const version = { version: namer.version, metadata: namer.metadata(), list: contents.list, runs: this.index.runs };
    const record: LakeRecord = {
      ...version,
      cursor,
      completeThrough,
      restarts,
      metadataLocation: folder.urlOf(version.metadata),
      folder: folder.path,
      published: publishedVersion(head.record) ?? null,
      uuid: json["table-uuid"],
      shape: shapeName(metadata),
      nextFile: this.#nextFile,
      archive: this.hasArchive ? { rows: rowsIn(contents.archived) } : undefined,
      erasures: this.erasures,
      oldest: parent?.oldest ?? { ...version, time: host.now() },
    };
    const landed = await site.commit(head, record, json);
    if (landed) site.remember(folder, contents);
    return landed;
  }
}
