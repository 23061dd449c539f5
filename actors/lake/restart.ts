// Starts tiering again from an opening snapshot, when the stored cursor has expired or the lake and KV have parted:
// after a restore, a move or a loss of the folder. KV has all of a primary-key table, so that is simply written again.
// A log table's trimmed rows are only in the lake, and are carried over.
import { hasCode } from "../../storage/errors.ts";
import { endOffset, type LogFile } from "../../storage/lake/contents.ts";
import { versionOf } from "../../storage/lake/names.ts";
import { MissingFromLake } from "../../storage/lake/object_store.ts";
import type { Budget } from "../budget.ts";
import { Archive } from "./archive.ts";
import { LakeDraft } from "./draft.ts";
import { OpenFiles } from "./open_files.ts";
import type { LakeRecord } from "./record.ts";
import type { LakeHead, Site } from "./site.ts";
import type { LogStarts } from "./source.ts";

/** A file of this name in the table's folder says to go on without rows that cannot be found. */
export const START_OVER = "start-over";

export interface Start {
  readonly draft: LakeDraft;
  /** For each log bucket whose files the draft has added, the offset after their last row. */
  readonly ends?: Map<string, number>;
}

/** The rows of a damaged file are as lost as those of a missing one, and `START_OVER` is the way past both. */
function isLoss(error: unknown): boolean {
  return hasCode(error, "corrupt");
}

/** Changes were missed. A log table keeps its buckets' files, and the snapshot adds what comes after them. */
export async function afterExpiry(site: Site, head: LakeHead, record: LakeRecord, starts: LogStarts): Promise<Start> {
  const draft = await LakeDraft.following(site, head, record);
  for (const file of draft.base.byNumber.values()) draft.remove(file);
  draft.index.runs = [];
  for (const [shard, files] of draft.base.byShard) {
    if (!starts.has(shard)) files.forEach((file) => draft.remove(file));
  }
  return { draft };
}

/**
 * Begins a new history in the table's folder, after the lake and KV have parted. Only rows below each log start are
 * carried over, since from there on a restored KV may differ from the lake.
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
    const { site, head, record, starts } = this;
    if (!starts.values().some((start) => start > 0)) return { draft: await this.#draft() };
    const archives = [
      () => Archive.of(site, record, { cached: false }),
      () => Archive.newest(site, head.state, record),
    ];
    let cause: unknown;
    let readable: Archive | undefined;
    for (const open of archives) {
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
    throw new MissingFromLake(
      `Cannot tier ${JSON.stringify(head.state.metadata.name)}: the rows that retention has trimmed are not all in ` +
        `${site.folder(record.folder).url}. ${(cause as Error).message} To go on without the rows that cannot be ` +
        `found, create the file ${head.folder.urlOf(START_OVER)}.`,
      { cause },
    );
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
    const toRewrite: LogFile[] = [];
    const unlessLost = (error: unknown): void => {
      if (!lenient || !isLoss(error)) throw error;
    };
    for (const [shard, start] of this.starts) {
      if (!lenient) archive.checkHas(shard, 0, start);
      for (const file of archive.filesOf(shard, 0, start)) {
        ends.set(shard, Math.min(endOffset(file), start));
        const outcome = endOffset(file) > start ? "unfit" : await this.#copy(archive, file).catch(unlessLost);
        if (outcome === "unfit") toRewrite.push(file);
        else if (outcome) draft.add(file);
        if (outcome === "copied" && this.budget.spent) return undefined;
      }
    }
    // These get new names, so a later call could not go on from them, and they are written whatever the time.
    for (const file of toRewrite) await this.#rewrite(draft, archive, file).catch(unlessLost);
    return { draft, ends };
  }

  async #copy(archive: Archive, file: LogFile): Promise<"there" | "copied" | "unfit"> {
    const { folder } = this.head;
    if (await folder.has(file.name)) return "there";
    if (!await archive.mayCopy(file)) return "unfit";
    await folder.write(file.name, await archive.folder.read(file.name));
    return "copied";
  }

  /** Writes the file's trimmed rows again, in the table's own columns. */
  async #rewrite(draft: LakeDraft, archive: Archive, file: LogFile): Promise<void> {
    const rows = this.starts.get(file.origin.shard)! - file.origin.firstOffset;
    const open = new OpenFiles(draft);
    const rewritten = open.open("", file.partition, file.origin);
    for await (const { first, length, cells } of archive.read(file, draft.metadata.columns, (first) => first < rows)) {
      if (first < rows) await open.append(rewritten, cells, Math.min(length, rows - first));
    }
    await open.closeAll();
  }
}
