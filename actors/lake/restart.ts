// Starts tiering again, when the stored cursor has expired or the lake and KV have parted: after a restore, a move or a
// loss of the folder. KV has all of a primary-key table's live rows, so those are simply written again. A log's trimmed
// rows and any table's archived ones are only in the lake, and are carried over.
import { hasCode } from "../../storage/errors.ts";
import { endOffset, type LogFile } from "../../storage/lake/contents.ts";
import type { LakeFile } from "../../storage/lake/manifest.ts";
import { type Origin, versionOf } from "../../storage/lake/names.ts";
import { MissingFromLake } from "../../storage/lake/object_store.ts";
import { lakePartition } from "../../storage/lake/partition_tuple.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { Budget } from "../budget.ts";
import { commitsAfter } from "../feed/commits.ts";
import { type Cursor, parseCursor } from "../feed/cursor.ts";
import { readBounds } from "../metadata/bounds.ts";
import { listPartitions, partitionCells, specIdOf } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import { Archive, lacking } from "./archive.ts";
import { archives, LakeDraft } from "./draft.ts";
import type { LakeRecord } from "./record.ts";
import type { LakeHead, Site } from "./site.ts";
import type { LogStarts } from "./source.ts";
import { keepRows, type TaggedRows, writeRows } from "./tagged_rows.ts";

/** A file of this name in the table's folder says to go on without rows that cannot be found. */
export const START_OVER = "start-over";

export interface Start {
  readonly draft: LakeDraft;
  /** For each log bucket whose files the draft has added, the offset after their last row. */
  readonly ends?: Map<string, number>;
  /** The draft has the rows that were archived up to here. */
  readonly archivedThrough?: Cursor;
}

/** What to carry over of a file: the rows whose tags pass `keeps`, or all of them. */
interface Carried {
  readonly file: LakeFile;
  readonly origin: Origin;
  readonly keeps?: (tag: Cell) => boolean;
}

/** The rows of a damaged file are as lost as those of a missing one, and `START_OVER` is the way past both. */
function isLoss(error: unknown): boolean {
  return hasCode(error, "corrupt");
}

/**
 * Changes were missed. A log table keeps its buckets' files, and adds what comes after them. If it archives, it keeps
 * those of buckets that are gone too, since nothing says any longer whether they expired or were dropped.
 */
export async function afterExpiry(site: Site, head: LakeHead, record: LakeRecord, starts: LogStarts): Promise<Start> {
  const draft = await LakeDraft.following(site, head, record);
  for (const file of draft.base.byNumber.values()) draft.remove(file);
  draft.index.runs = [];
  for (const [shard, files] of draft.base.byShard) {
    if (!starts.has(shard) && !archives(head)) files.forEach((file) => draft.remove(file));
  }
  draft.erasures = undefined;
  return { draft, archivedThrough: parseCursor(record.cursor) };
}

async function feedHasArchived(state: TableState): Promise<boolean> {
  for await (const commits of commitsAfter(state, "")) {
    if (commits.some(({ items }) => items.some((item) => item.kind === "reset" && item.expiry === "archived"))) {
      return true;
    }
  }
  return false;
}

/**
 * Begins a new history in the table's folder, after the lake and KV have parted. Of a live bucket, only rows below
 * its log start are carried over, since from there on a restored KV may differ from the lake.
 */
export class Rebuild {
  constructor(
    private readonly site: Site,
    private readonly head: LakeHead,
    private readonly record: LakeRecord,
    private readonly starts: LogStarts,
    private readonly budget: Budget,
  ) {}

  /** Undefined if time ran out while copying; the next attempt goes on from there. */
  async start(): Promise<Start | undefined> {
    const { site, head, record } = this;
    if (!await this.#hasRowsToCarry()) {
      return { draft: await this.#draft(), archivedThrough: parseCursor(record.cursor) };
    }
    const candidates = [
      () => Archive.of(site, record, { cached: false }),
      () => Archive.newest(site, head.state, record),
    ];
    let cause: unknown;
    let readable: Archive | undefined;
    for (const open of candidates) {
      try {
        const archive = await open();
        if (!archive) continue;
        readable = archive;
        return await this.#carryOver(archive, false);
      } catch (error) {
        if (!isLoss(error)) throw error;
        cause = error;
      }
    }
    if (await head.folder.has(START_OVER)) {
      return readable ? await this.#carryOver(readable, true) : { draft: await this.#draft() };
    }
    const kept = head.state.keyed
      ? "it has archived"
      : `retention has trimmed${archives(head) ? " or it has archived" : ""}`;
    throw new MissingFromLake(
      `Cannot tier ${JSON.stringify(head.state.metadata.name)}: the rows that ${kept} are not all in ` +
        `${site.folder(record.folder).url}. ${(cause as Error).message} To go on without the rows that cannot be ` +
        `found, create the file ${head.folder.urlOf(START_OVER)}.`,
      { cause },
    );
  }

  /** If not, the feed still has whatever was archived. */
  async #hasRowsToCarry(): Promise<boolean> {
    const { head, record, starts } = this;
    if (head.state.keyed) return (record.archive?.rows ?? 0) > 0;
    if (starts.values().some((start) => start > 0)) return true;
    if (!archives(head)) return false;
    // An archived partition's entries are swept after a grace period, however long the feed that names them is kept.
    const { lost, forgotten } = await readBounds(head.state);
    return lost !== "" || (forgotten > 0 && await feedHasArchived(head.state));
  }

  /** Its version is above those in the names of the files that it may take from `archive`. */
  async #draft(archive?: Archive): Promise<LakeDraft> {
    const { site, head, record } = this;
    const version = Math.max(record.version, head.hinted, versionOf(archive?.contents.list ?? "") ?? 0) + 1;
    const wasMoved = record.folder === head.folder.path && await head.folder.has(record.metadata);
    return LakeDraft.first(site, head, version, wasMoved ? record.uuid : undefined);
  }

  /** If `lenient`, rows that cannot be found are left out. */
  async #carryOver(archive: Archive, lenient: boolean): Promise<Start | undefined> {
    const draft = await this.#draft(archive);
    const ends = new Map<string, number>();
    const toRewrite: Carried[] = [];
    const unlessLost = (error: unknown): void => {
      if (!lenient || !isLoss(error)) throw error;
    };
    let rows = 0;
    const cursor = parseCursor(this.record.cursor)!;
    const all = this.head.state.keyed
      ? archivedRows(archive, cursor)
      : await this.#logRows(archive, draft, ends, lenient);
    for (const carried of all) {
      const { file } = carried;
      const outcome = await this.#copy(draft, archive, carried).catch(unlessLost);
      if (outcome === "unfit") toRewrite.push(carried);
      else if (outcome) {
        draft.add(file);
        rows += file.rows;
      }
      if (outcome === "copied" && this.budget.spent) return undefined;
    }
    // These get new names, so a later call could not go on from them, and they are written whatever the time.
    for (const carried of toRewrite) rows += await rewrite(draft, archive, carried).catch(unlessLost) ?? 0;
    const owed = this.record.archive?.rows ?? 0;
    if (rows < owed && !lenient) throw lacking(archive.folder, `has only ${rows} of ${owed} archived rows`);
    // A snapshot that stands in has the whole of the commit that the cursor is in.
    return { draft, ends, archivedThrough: archive.standsIn ? { ...cursor, read: undefined } : cursor };
  }

  /** It fills `ends`. */
  async #logRows(archive: Archive, draft: LakeDraft, ends: Map<string, number>, lenient: boolean): Promise<Carried[]> {
    for (const [shard, start] of lenient ? [] : this.starts) archive.checkHas(shard, 0, start);
    const archived = (await this.#archivedShards(archive, draft)).map((shard) => [shard, Infinity] as const);
    return [...this.starts, ...archived].flatMap(([shard, start]) =>
      archive.filesOf(shard, 0, start).map((file) => {
        ends.set(shard, Math.min(endOffset(file), start));
        return rowsBelow(file, start);
      })
    );
  }

  /** The buckets that only the lake has. If the feed has yet to tell of one being dropped, that takes it out again. */
  async #archivedShards(archive: Archive, draft: LakeDraft): Promise<string[]> {
    if (!archives(this.head)) return [];
    const gone = archive.standsIn ? await this.#gonePartitions(draft) : undefined;
    // The other history may have buckets that this one never had.
    const isOurs = (file: LogFile): boolean => !archive.isLater(file) || gone!.has(file.partition.key);
    const { byShard } = archive.contents;
    return [...byShard.keys()].filter((shard) => !this.starts.has(shard) && byShard.get(shard)!.some(isOurs));
  }

  /** The lake's keys of the partitions that the table has had and has no longer. */
  async #gonePartitions(draft: LakeDraft): Promise<Set<string>> {
    const gone = new Set<string>();
    for await (const { key, live } of listPartitions(this.head.state)) {
      if (live) continue;
      const specId = specIdOf(key);
      const types = draft.specOf(specId)!.fields.map(({ type }) => type);
      const cells = partitionCells(draft.metadata.specEverById(specId)!, key);
      gone.add(lakePartition(specId, types, cells.slice(0, types.length)).key);
    }
    return gone;
  }

  async #copy(draft: LakeDraft, archive: Archive, { file, keeps }: Carried): Promise<"there" | "copied" | "unfit"> {
    const { folder } = this.head;
    const { specId, cells } = file.partition;
    if (cells.length < (draft.specOf(specId)?.fields.length ?? 0)) {
      throw lacking(archive.folder, "no longer has the partitions of its archived rows");
    }
    if (keeps) return "unfit";
    if (await folder.has(file.name)) return "there";
    if (!await archive.mayCopy(file)) return "unfit";
    await folder.write(file.name, await archive.folder.read(file.name));
    return "copied";
  }
}

function rowsBelow(file: LogFile, offset: number): Carried {
  const { origin } = file;
  if (endOffset(file) <= offset) return { file, origin };
  const cut = origin.endOffset === undefined ? origin : { ...origin, endOffset: offset };
  return { file, origin: cut, keeps: (tag) => (tag as number) < offset };
}

/** A primary-key table's, up to the record's cursor. */
function archivedRows(archive: Archive, { stamp }: Cursor): Carried[] {
  return archive.contents.archived.filter(({ origin }) => origin.since <= stamp).map((file) => {
    return { file, origin: file.origin, keeps: archive.isLater(file) ? (tag) => (tag as string) <= stamp : undefined };
  });
}

/** Writes the rows again, in the table's own columns. Returns how many they are. */
function rewrite(draft: LakeDraft, archive: Archive, { file, origin, keeps }: Carried): Promise<number> {
  async function* kept(): AsyncGenerator<TaggedRows> {
    for await (const rows of archive.read(file, draft.metadata.columns)) {
      yield keeps ? keepRows(rows, (row) => keeps(rows.tags[row])) : rows;
    }
  }
  return writeRows(draft, file.partition, origin, kept());
}
