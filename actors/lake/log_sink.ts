// A log table's changes become files of consecutive offsets of one bucket, which is what lets a scan find them again.
import { shardName } from "../../storage/kv/keys.ts";
import { endOffset } from "../../storage/lake/contents.ts";
import type { LakePartition } from "../../storage/lake/partition_tuple.ts";
import type { RowSegment } from "../feed/page.ts";
import type { LakeDraft } from "./draft.ts";
import { OpenFiles } from "./open_files.ts";

export class LogSink {
  readonly #files: OpenFiles;

  /** `ends` has the offset after the last row of each bucket that the draft has added files for. */
  constructor(private readonly draft: LakeDraft, private readonly ends = new Map<string, number>()) {
    this.#files = new OpenFiles(draft);
  }

  get full(): boolean {
    return this.#files.full;
  }

  async add(partition: LakePartition, segment: RowSegment): Promise<void> {
    const shard = shardName(segment);
    const last = this.draft.base.byShard.get(shard)?.at(-1);
    const end = this.ends.get(shard) ?? (last ? endOffset(last) : 0);
    // An opening snapshot that had to start again repeats rows that the lake has.
    const firstOffset = Math.max(segment.firstOffset!, end);
    const batch = segment.after.slice(Math.min(firstOffset - segment.firstOffset!, segment.length), segment.length);
    if (batch.length === 0) return;
    if (firstOffset > end) await this.#files.close(shard);
    const file = await this.#files.fileOf(shard, partition, () => ({ shard, firstOffset }));
    await this.#files.append(file, batch.vectors.map(({ cells }) => cells), batch.length);
    this.ends.set(shard, firstOffset + batch.length);
  }

  /** The rows that follow are of a new generation, and so of other buckets. */
  reset(partition: LakePartition): void {
    this.#files.reset(partition);
  }

  finish(): Promise<void> {
    return this.#files.closeAll();
  }
}
