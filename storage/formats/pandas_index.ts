// The index of a pandas frame. One with no name is stored as a column with a made-up name. One that counts up evenly is
// stored as no column at all, but as a range in the file's metadata.
import { isPlainObject } from "../schema/untrusted.ts";
import type { Columnar, Part } from "./columnar.ts";

export const PANDAS_KEY = "pandas";

/** The second form is Dask's. */
export function isUnnamedIndex(name: string): boolean {
  return /^__(?:index_level_\d+|null_dask_index)__$/.test(name);
}

interface NamedRange {
  readonly name: string;
  readonly start: number;
  readonly stop: number;
  readonly step: number;
}

function isNamedRange(index: unknown): index is NamedRange {
  if (!isPlainObject(index) || index.kind !== "range" || typeof index.name !== "string") return false;
  return [index.start, index.stop, index.step].every(Number.isSafeInteger);
}

/** The rows can be read without the metadata, so any that makes no sense is passed over. */
function namedRangeIn(metadata: string): NamedRange | undefined {
  try {
    return (JSON.parse(metadata).index_columns as unknown[]).find(isNamedRange);
  } catch {
    return undefined;
  }
}

/**
 * Adds the range that has a name, if there is one, as a last field. Rows that were filtered or split since keep the
 * metadata of the whole frame, so the range must be as long as the source.
 */
export function withRangeIndex(source: Columnar, metadata: string | undefined, countRows: () => number): Columnar {
  const range = metadata === undefined ? undefined : namedRangeIn(metadata);
  if (range === undefined || source.fields.some(({ name }) => name === range.name)) return source;
  const { name, start, stop, step } = range;
  if (Math.max(0, Math.ceil((stop - start) / step)) !== countRows()) return source;
  const added = source.fields.length;
  return {
    ...source,
    fields: [...source.fields, { name, type: { kind: "int64" }, nullable: true, isImplied: true }],
    async *parts(chosen: readonly number[]): AsyncGenerator<Part> {
      const place = chosen.indexOf(added);
      if (place < 0) return yield* source.parts(chosen);
      let rowsBefore = 0;
      for await (const { length, readers } of source.parts(chosen.toSpliced(place, 1))) {
        const first = start + rowsBefore * step;
        yield { length, readers: readers.toSpliced(place, 0, (row) => first + row * step) };
        rowsBefore += length;
      }
    },
  };
}
