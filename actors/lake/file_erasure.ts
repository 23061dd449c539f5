// Takes an erasure's rows out of the files of one draft. A file is ruled out by its name, its partition and its bounds
// if it can be, then by the columns that are tested, and is written again only if it holds such a row.
import { readRowGroups } from "../../storage/formats/parquet/lake_file.ts";
import { endOffset, type LakeContents, type LogFile } from "../../storage/lake/contents.ts";
import type { LakeFile } from "../../storage/lake/manifest.ts";
import { mayMatch, type Metrics } from "../../storage/lake/metrics.ts";
import type { ArchiveOrigin, Origin } from "../../storage/lake/names.ts";
import { withTag } from "../../storage/lake/row_tags.ts";
import type { Filter } from "../../storage/schema/filter.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import { offsetAfter } from "../feed/as_of.ts";
import { type Erasure, filterOf } from "../metadata/erasures.ts";
import { partitionId } from "../metadata/partitions.ts";
import { mayMatch as partitionMayMatch } from "../read/scan_parts.ts";
import type { OpenTable } from "../router/router.ts";
import { deletedIn, moveRows } from "./compaction.ts";
import type { LakeDraft } from "./draft.ts";
import { KeyedSink } from "./keyed_sink.ts";
import { keepRows, tagged, type TaggedRows, writeRows } from "./tagged_rows.ts";

/** What an erasure cost a file. */
type FileOutcome = "ruled out" | "read" | "rewritten";

function sortable(count: number): string {
  return String(count).padStart(16, "0");
}

function placeOf(file: LakeFile): string {
  const origin = file.origin!;
  if ("shard" in origin) return `${origin.shard}/${sortable(endOffset(file as LogFile))}`;
  return sortable("number" in origin ? origin.number : origin.archive);
}

/** The data files whose places are after `through`, in that order. A merged file's place is the last of its parts'. */
export function filesDue({ files }: LakeContents, through: string): { file: LakeFile; place: string }[] {
  return files.filter(({ origin }) => origin).map((file) => ({ file, place: placeOf(file) }))
    .filter(({ place }) => place > through).sort((a, b) => a.place < b.place ? -1 : 1);
}

/** A condition, and the columns that it names as they were when it was made. */
interface RowTest {
  readonly filter: Filter;
  readonly columns: readonly Column[];
}

function rowTest(erasure: Erasure, wanted: (column: Column) => boolean): RowTest {
  const columns = erasure.columns.filter((column) => column.name in erasure.where && wanted(column));
  const where = Object.fromEntries(columns.map(({ name }) => [name, erasure.where[name]]));
  return { filter: filterOf({ ...erasure, where, columns }), columns };
}

export class FileEraser {
  readonly #rows: RowTest;
  /** Any version of an erased key passes this, even one that the whole condition does not match. */
  readonly #keys: RowTest;
  readonly #sink: KeyedSink;

  /** If the lake `isStale`, it has missed the deletes, so that its live rows may be erased ones. */
  constructor(
    private readonly table: OpenTable,
    private readonly draft: LakeDraft,
    private readonly erasure: Erasure,
    private readonly isStale: boolean,
  ) {
    const { primaryKeyIds } = draft.metadata.data;
    this.#rows = rowTest(erasure, () => true);
    this.#keys = rowTest(erasure, ({ id }) => primaryKeyIds.includes(id));
    this.#sink = new KeyedSink(draft);
  }

  erase(file: LakeFile): Promise<FileOutcome> {
    const origin = file.origin!;
    if ("shard" in origin) return this.#fromLog(file as LogFile);
    return "archive" in origin ? this.#fromArchive(file, origin) : this.#fromLive(file);
  }

  finish(): Promise<void> {
    return this.#sink.finish();
  }

  async #fromLog(file: LogFile): Promise<FileOutcome> {
    if (!this.#mayHold(file, this.#rows)) return "ruled out";
    const [generation, bucket] = file.origin.shard.split(".");
    const moment = { table: this.table, state: this.draft.head.state, stamp: this.erasure.stamp };
    const cut = await offsetAfter(moment, { generation, bucket: Number(bucket) });
    if (file.origin.firstOffset >= cut) return "ruled out";
    return await this.#rewrite(file, { ...file.origin, endOffset: endOffset(file) }, (tag) => (tag as number) < cut);
  }

  /** A row that was archived after the cut was live at the cut, and so is a later write if it matches. */
  async #fromArchive(file: LakeFile, origin: ArchiveOrigin): Promise<FileOutcome> {
    const { stamp } = this.erasure;
    if (origin.since > stamp || !this.#mayHold(file, this.#rows)) return "ruled out";
    return await this.#rewrite(file, origin, (tag) => (tag as string) <= stamp);
  }

  async #fromLive(file: LakeFile): Promise<FileOutcome> {
    const { draft, isStale } = this;
    if ((!isStale && draft.base.deletedRows(file) === 0) || !this.#mayHold(file, this.#keys)) return "ruled out";
    const leftOut = await deletedIn(draft, file);
    let holdsOne = false;
    for await (const positions of this.#matches(file, this.#keys)) {
      for (const position of positions as number[]) {
        if (isStale) leftOut[position] = 1;
        holdsOne ||= leftOut[position] === 1;
      }
    }
    if (!holdsOne) return "read";
    if (leftOut.includes(0)) await moveRows(draft, file, leftOut, this.#sink);
    else draft.remove(file);
    return "rewritten";
  }

  #mayHold({ partition, metrics }: LakeFile, { filter, columns }: RowTest): boolean {
    const { state } = this.draft.head;
    const spec = state.metadata.specById(partition.specId);
    if (spec && !partitionMayMatch({ state, filter }, partitionId(spec, partition.cells))) return false;
    return mayMatch(metrics, filter, columns);
  }

  /** The tags of the rows that pass, a slice at a time. */
  async *#matches(file: LakeFile, { filter, columns }: RowTest): AsyncGenerator<Cell[]> {
    const { head: { folder }, site: { pause } } = this.draft;
    const origin = file.origin!;
    const tests = columns.map(({ id }) => filter.test(id));
    const mayHold = (_first: number, _length: number, metrics: Metrics): boolean => mayMatch(metrics, filter, columns);
    for await (const slice of readRowGroups(folder, file, withTag(origin, columns), pause, mayHold)) {
      const { cells, tags } = tagged(origin, slice);
      yield tags.filter((_, row) => tests.every((test, column) => test(cells[column][row])));
    }
  }

  /** Writes the file again as `origin`, without the rows that match and whose tags are `withinCut`. */
  async #rewrite(file: LakeFile, origin: Origin, withinCut: (tag: Cell) => boolean): Promise<FileOutcome> {
    for await (const tags of this.#matches(file, this.#rows)) {
      if (!tags.some(withinCut)) continue;
      await writeRows(this.draft, file.partition, origin, this.#rowsThatStay(file, withinCut));
      this.draft.remove(file);
      return "rewritten";
    }
    return "read";
  }

  async *#rowsThatStay(file: LakeFile, withinCut: (tag: Cell) => boolean): AsyncGenerator<TaggedRows> {
    const { head: { folder }, site: { pause }, metadata: { columns } } = this.draft;
    const { filter, columns: tested } = this.#rows;
    const read = [...columns, ...tested.filter(({ id }) => !columns.some((column) => column.id === id))];
    const tests = tested.map(({ id }) => ({ test: filter.test(id), at: read.findIndex((column) => column.id === id) }));
    for await (const slice of readRowGroups(folder, file, withTag(file.origin!, read), pause)) {
      const { cells, tags } = tagged(file.origin!, slice);
      const isErased = (row: number): boolean =>
        withinCut(tags[row]) && tests.every(({ test, at }) => test(cells[at][row]));
      yield keepRows({ cells: cells.slice(0, columns.length), tags }, (row) => !isErased(row));
    }
  }
}
