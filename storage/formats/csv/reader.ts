// CSV as people save it, into batches of a table's own types.
import { FreshetError, invalid } from "../../errors.ts";
import type { Cell, Column } from "../../schema/types.ts";
import { showAll } from "../../schema/untrusted.ts";
import { CELL_BYTES, type Chunk, Chunker, located, shown } from "../chunks.ts";
import type { InputReader } from "../input.ts";
import { matchNames } from "../names.ts";
import type { SourceOptions } from "../source_types.ts";
import { csvCellReader } from "./cells.ts";
import { type Candidate, type CsvLayout, filledCells, openCsv, repeatsHeader, shapeFault } from "./layout.ts";
import type { CsvRecord } from "./records.ts";
import { decimalMarks } from "./spellings.ts";
import { TOTAL_LABEL, Totals } from "./totals.ts";

type FindColumn = (name: string) => Column | undefined;

function folded(name: string): string {
  return name.trim().normalize().toLowerCase();
}

/** Looks a name up as it is, then ignoring outer spaces, then case too, unless that fits two entries. */
function looseMap<T>(entries: readonly (readonly [string, T])[]): (name: string) => T | undefined {
  const exact = new Map(entries);
  const loose = new Map<string, T | undefined>();
  for (const [name, value] of entries) loose.set(folded(name), loose.has(folded(name)) ? undefined : value);
  return (name) => exact.get(name) ?? exact.get(name.trim()) ?? loose.get(folded(name));
}

/** Applies `rename` to a name in a header. */
export function headerRenamer({ rename = {} }: SourceOptions): (name: string) => string {
  const find = looseMap(Object.entries(rename));
  return (name) => find(name) ?? name;
}

/** The first record that names a column, unless it is a title: a wider one below it names more. */
function findHeader(records: readonly CsvRecord[], find: FindColumn): Candidate | undefined {
  let best: Candidate | undefined;
  let matchesMax = 0, width = 0;
  for (const header of records) {
    if (header.cells.length <= width || header.fault !== undefined) continue;
    const names = filledCells(header);
    const matches = new Set(names.flatMap((name) => find(name) ?? [])).size;
    if (matches <= matchesMax || names.length <= width) continue;
    [matchesMax, width] = [matches, names.length];
    best = { header, score: [matches, -header.line] };
  }
  return best;
}

interface Field {
  /** Its place in a record. */
  readonly index: number;
  readonly column: Column;
  readonly read: (text: string) => Cell;
}

/** Gathers the rows of one chunk. */
class CsvGatherer {
  readonly chunker: Chunker;
  readonly #fields: readonly Field[];
  /** Cells under no name, which must be empty. */
  readonly #unnamed: readonly number[];
  readonly #width: number;
  readonly #totals = new Totals();
  readonly #cells: Cell[][];

  constructor(readonly layout: CsvLayout, matched: readonly (Column | undefined)[], options: SourceOptions) {
    const marks = decimalMarks(layout, options);
    const isNamed = layout.header.cells.map((name, index) => matched[index] !== undefined || Boolean(name?.trim()));
    this.chunker = new Chunker(options);
    this.#width = isNamed.lastIndexOf(true) + 1;
    this.#unnamed = options.ignoreUnknown ? [] : isNamed.flatMap((named, index) => named ? [] : [index]);
    this.#fields = matched.flatMap((column, index) =>
      column === undefined ? [] : [{ index, column, read: csvCellReader(column.type, marks, options) }]
    );
    this.#cells = this.#fields.map(() => []);
  }

  #checkShape(record: CsvRecord): void {
    const stray = this.#unnamed.find((index) => record.cells[index]?.trim());
    if (stray !== undefined) {
      throw invalid(
        `Cannot read ${shown(record.cells[stray]!)}: cell ${stray + 1} of the header has no name. ` +
          `Name it, or leave it out with ignoreUnknown.`,
      );
    }
    const fault = shapeFault(record, this.#width, this.layout);
    if (fault !== undefined) throw fault;
  }

  add(record: CsvRecord): void {
    const fields = this.#fields, cells = this.#cells, row = this.chunker.accepted;
    const bytes = Math.max(record.text.length, fields.length * CELL_BYTES);
    let at = -1;
    try {
      this.#checkShape(record);
      for (at = 0; at < fields.length; at++) {
        const text = record.cells[fields[at].index];
        cells[at][row] = text === null ? null : fields[at].read(text);
      }
      at = -1;
      if (TOTAL_LABEL.test(record.text) && this.#totals.areIn(cells, row)) {
        throw invalid(`Cannot read ${shown(record.text)}: it adds up the rows above. Remove it, or quote its label.`);
      }
    } catch (error) {
      for (const column of cells) column.length = row;
      // Only a row that cannot be data is taken for a header.
      if (repeatsHeader(record, this.layout.header)) return;
      const place = at < 0 ? { line: record.line } : { line: record.line, column: fields[at].column.name };
      const data = at < 0 ? record.text : Object.fromEntries(fields.map((f) => [f.column.name, record.cells[f.index]]));
      return this.chunker.reject(error, data, bytes, place);
    }
    this.chunker.accept(bytes, record.line);
  }

  take(): Promise<Chunk> {
    this.#totals.endChunk(this.#cells, this.chunker.accepted);
    return this.chunker.takeColumns(this.#fields.map(({ column }) => ({ ...column, nullable: true })), this.#cells);
  }
}

/** The column under each cell of the header. */
function matchHeader(
  { cells, line }: CsvRecord,
  find: FindColumn,
  columns: readonly Column[],
  options: SourceOptions,
): (Column | undefined)[] {
  const isNamed = (name: string | null): name is string => name !== null && (name.trim() !== "" || !!find(name));
  try {
    const matched = matchNames(cells.filter(isNamed), find, columns, options);
    return cells.map((name) => isNamed(name) ? matched.shift() : undefined);
  } catch (error) {
    throw error instanceof FreshetError ? located(error, { row: 0, line }) : error;
  }
}

/** Cells may be null in any column: whether one is required depends on the write. */
export async function* readCsv(
  reader: InputReader,
  columns: readonly Column[],
  options: SourceOptions,
): AsyncGenerator<Chunk> {
  const rename = headerRenamer(options);
  const byName = looseMap(columns.map((column) => [column.name, column]));
  const find: FindColumn = (name) => byName(rename(name));
  const mend = `Begin it with a line that names the columns (${showAll(columns.map(({ name }) => name))}), ` +
    `or set the rename or separator option.`;
  const layout = await openCsv(reader, options, (records) => findHeader(records, find), mend);
  if (layout === undefined) return;

  const gatherer = new CsvGatherer(layout, matchHeader(layout.header, find, columns, options), options);
  const { chunker } = gatherer;
  for await (const records of layout.records()) {
    for (const record of records) {
      gatherer.add(record);
      if (chunker.isFull) yield await gatherer.take();
    }
  }
  if (!chunker.isEmpty) yield await gatherer.take();
}
