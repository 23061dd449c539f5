// Which keys of its index, or of the rows, a scan must read.
import { type KeyCodec, type KeyRange, rangesBefore, rangesFrom } from "../../storage/codec/sort_keys.ts";
import { cellsAt, INDEX_SEEKS_MAX } from "../../storage/query/access.ts";
import type { SortedRow } from "../../storage/query/top_rows.ts";
import { storedRanges } from "../../storage/runs/index_keys.ts";
import type { Column } from "../../storage/schema/types.ts";
import type { PlannedScan } from "./scan_plan.ts";

export class Seeker {
  readonly #sequence: readonly Column[];
  readonly #codec: KeyCodec;
  readonly #ranges: readonly KeyRange[];

  constructor(private readonly plan: PlannedScan) {
    const { state: { metadata, codecs }, access: { index }, filter } = plan;
    this.#sequence = index?.sequence ?? metadata.primaryKey.map((at) => metadata.columns[at]);
    this.#codec = index?.codec ?? codecs.primaryKey;
    const parts = this.#sequence.map(({ id }) => ({ ...filter.range(id), test: filter.test(id) }));
    this.#ranges = this.#codec.ranges(parts, INDEX_SEEKS_MAX);
  }

  /** They hold the rows that come after that key in the scan's order, and perhaps a few before. */
  rangesAfter(after: SortedRow | undefined): readonly KeyRange[] {
    const { order, filter, access: { index, backward } } = this.plan;
    const { start, end } = this.#codec.startingWith(after ? cellsAt(this.#sequence, order!, after, filter) : []);
    const ranges = backward ? rangesBefore(this.#ranges, end) : rangesFrom(this.#ranges, start);
    return index ? storedRanges(ranges) : ranges;
  }
}
