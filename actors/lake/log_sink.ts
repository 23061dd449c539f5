// A log table's changes become files that each have a stretch of one bucket's offsets, by which a scan finds them
// again.
import { shardName } from "../../storage/kv/keys.ts";
import { endOffset } from "../../storage/lake/contents.ts";
import type { LogOrigin, Origin } from "../../storage/lake/names.ts";
import type { LakePartition } from "../../storage/lake/partition_tuple.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import type { RowSegment } from "../feed/page.ts";
import type { LakeDraft } from "./draft.ts";
import { OpenFiles } from "./open_files.ts";
import { countingFrom } from "./tagged_rows.ts";

/** Release 0.1 knows no files with gaps, and leaves a table alone once it has had an erasure. */
export function mayHaveGaps({ data }: TableMetadata): boolean {
  return data.erasures !== undefined;
}

function takesGaps(origin: Origin | undefined): origin is LogOrigin {
  return origin !== undefined && "endOffset" in origin;
}

export class LogSink {
  readonly #files: OpenFiles;
  /** By partition, the generation of the last rows that it was given. */
  readonly #lastGenerations = new Map<string, string>();

  /** `ends` has the offset after the last row of each bucket that the draft has added files for. */
  constructor(private readonly draft: LakeDraft, private readonly ends = new Map<string, number>()) {
    this.#files = new OpenFiles(draft);
  }

  get full(): boolean {
    return this.#files.full;
  }

  async add(partition: LakePartition, segment: RowSegment): Promise<void> {
    this.#lastGenerations.set(partition.key, segment.generation);
    const shard = shardName(segment);
    const end = this.#endOf(shard);
    // A start that had to be made again repeats rows that the lake has.
    const firstOffset = Math.max(segment.firstOffset!, end);
    const batch = segment.after.slice(Math.min(firstOffset - segment.firstOffset!, segment.length), segment.length);
    if (batch.length === 0) return;
    const endOffset = firstOffset + batch.length;
    const isGap = firstOffset > end;
    if (isGap && !takesGaps(this.#files.originOf(shard))) await this.#files.close(shard);
    const origin = isGap && mayHaveGaps(this.draft.metadata) ? { firstOffset: end, endOffset } : { firstOffset };
    const file = await this.#files.fileOf(shard, partition, () => ({ shard, ...origin }));
    const cells = batch.vectors.map(({ cells }) => cells);
    if (takesGaps(file.origin)) {
      cells.push(countingFrom(firstOffset, batch.length));
      file.origin = { ...file.origin, endOffset };
    }
    await this.#files.append(file, cells, batch.length);
    this.ends.set(shard, endOffset);
  }

  #endOf(shard: string): number {
    const last = this.draft.base.byShard.get(shard)?.at(-1);
    return this.ends.get(shard) ?? (last ? endOffset(last) : 0);
  }

  /**
   * Takes out the `generation` that has ended, and leaves those that were archived. If the feed is being read again, the
   * lake may have later ones too.
   */
  reset(partition: LakePartition, generation: string | undefined): void {
    // A reset that names none is from before the log had a ttl. A lake that has archived rows has taken it once already.
    const takesAll = generation === undefined && !this.draft.hasArchive;
    const ended = generation ?? this.#lastGenerations.get(partition.key);
    const goes = (origin: Origin | undefined): boolean =>
      takesAll || (ended !== undefined && (origin as LogOrigin).shard.startsWith(`${ended}.`));
    for (const { origin } of this.draft.filesOf(partition)) {
      if (goes(origin)) this.ends.set((origin as LogOrigin).shard, 0);
    }
    this.#files.reset(partition, goes);
  }

  finish(): Promise<void> {
    return this.#files.closeAll();
  }
}
