// CSV as people save it, into batches of a table's own types.
import { FreshetError, invalid } from "../../errors.ts";
import type { Cell, Column } from "../../schema/types.ts";
import { showAll } from "../../schema/untrusted.ts";
import { CELL_BYTES, type Chunk, Chunker, located, shown } from "../chunks.ts";
import { remarkOnUnusedEpoch } from "../epoch.ts";
import type { InputReader } from "../input.ts";
import { matchNames } from "../names.ts";
import type { ReaderOptions, SourceOptions } from "../source_types.ts";
import { csvCellReader } from "./cells.ts";
import { DateOrder } from "./date_order.ts";
import { indexLeftOut, indexName, isRowNumber } from "./index_column.ts";
import {
  type Candidate,
  type CsvLayout,
  filledCells,
  openCsv,
  remarkOnLinesAbove,
  repeatsHeader,
  shapeFault,
} from "./layout.ts";
import { looksNullInText, nullsRemark } from "./nulls.ts";
import { type CsvRecord, isComment, isQuoted, isQuotedThroughout } from "./records.ts";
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

/**
 * The first record that names a column, unless it is a title or a comment: one below it names more, and is wider or has
 * nothing but names. With `ignoreUnknown` a header need not be all names, and a row of its own width never replaces it.
 */
function findHeader(records: readonly CsvRecord[], find: FindColumn, options: SourceOptions): Candidate | undefined {
  let best: Candidate | undefined;
  let matchesMax = 0, width = 0;
  for (const header of records) {
    if (header.fault !== undefined) continue;
    const isDoubted = best !== undefined && matchesMax < width &&
      (!options.ignoreUnknown || isComment(best.header) || header.cells.length !== best.header.cells.length);
    if (header.cells.length <= width && !isDoubted) continue;
    const names = filledCells(header);
    const matches = new Set(names.flatMap((name) => find(name) ?? [])).size;
    const isWider = names.length > width && matches > matchesMax;
    const isSurer = isDoubted && matches > matchesMax && (matches === names.length || isComment(best!.header));
    if (!isWider && !isSurer) continue;
    [matchesMax, width] = [matches, names.length];
    best = { header, score: [matches, -header.line] };
  }
  return best;
}

interface Field {
  /** Its place in a record. */
  readonly index: number;
  readonly column: Column;
  readonly dates: DateOrder;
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
  /** Whether the first cell is the index of pandas or R, and has no column to go to. */
  readonly #dropsIndex: boolean;
  /** String fields in which a word for null has yet to be remarked on. */
  #watched: readonly Field[];
  readonly #quotesText: boolean;
  /** The last line that was looked at for the order of dates. */
  #lookedTo = 0;

  constructor(readonly layout: CsvLayout, matched: readonly (Column | undefined)[], readonly options: ReaderOptions) {
    const marks = decimalMarks(layout, options);
    const isNamed = layout.header.cells.map((name, index) => matched[index] !== undefined || Boolean(name?.trim()));
    this.chunker = new Chunker(options);
    this.#width = isNamed.lastIndexOf(true) + 1;
    this.#unnamed = options.ignoreUnknown ? [] : isNamed.flatMap((named, index) => named ? [] : [index]);
    this.#fields = matched.flatMap((column, index) => {
      const dates = new DateOrder(options.dateOrder);
      return column === undefined
        ? []
        : [{ index, column, dates, read: csvCellReader(column.type, marks, options, dates) }];
    });
    this.#cells = this.#fields.map(() => []);
    const index = this.#unnamed[0] === 0 ? indexName(layout) : undefined;
    this.#dropsIndex = index !== undefined;
    if (index !== undefined) options.onRemark?.(indexLeftOut(index));
    this.#watched = options.nulls !== undefined
      ? []
      : this.#fields.filter(({ column }) => column.type.kind === "string");
    this.#quotesText = isQuotedThroughout(layout.header);
  }

  #checkShape(record: CsvRecord): void {
    const stray = this.#unnamed.find((index) => {
      const text = record.cells[index];
      return text?.trim() && !(index === 0 && this.#dropsIndex && isRowNumber(text));
    });
    if (stray !== undefined) {
      const index = stray === 0 && this.#dropsIndex ? `, map "${indexName(this.layout)}" with the rename option` : "";
      throw invalid(
        `Cannot read ${shown(record.cells[stray]!)}: cell ${stray + 1} of the header has no name. ` +
          `Name it${index}, or leave it out with ignoreUnknown.`,
      );
    }
    const fault = shapeFault(record, this.#width, this.layout);
    if (fault !== undefined) throw fault;
  }

  #watchForNulls(record: CsvRecord): void {
    for (const { index, column } of this.#watched) {
      const text = record.cells[index];
      if (text === null || !looksNullInText(text, this.#quotesText) || isQuoted(record, index)) continue;
      this.options.onRemark?.(nullsRemark(text, [column.name], "which was stored as text"));
      this.#watched = [];
      return;
    }
  }

  /** Takes the first row of a file that is said to have no header. */
  #watchForHeader({ cells, line, text }: CsvRecord): void {
    if (!this.layout.header.cells.every((name, index) => folded(name ?? "") === folded(cells[index] ?? ""))) return;
    const message = `Line ${line}, ${shown(text)}, has the names of the columns, and was stored as a row. If it is a ` +
      `header, set skipLines to ${line}.`;
    this.options.onRemark?.({ option: "skipLines", message });
  }

  /** Looks ahead for dates that settle their columns' order. It does so for all of them at once, to look only once. */
  async settleDates(from: CsvRecord): Promise<void> {
    const isTime = ({ column }: Field): boolean => column.type.kind === "date" || column.type.kind === "timestamp";
    let open = this.#fields.filter(isTime);
    const note = (record: CsvRecord): boolean => {
      this.#lookedTo = record.line;
      if (record.fault !== undefined || record.cells.length < this.#width) return true;
      open = open.filter(({ dates, index }) => {
        if (dates.isOpen) dates.note(record.cells[index]?.trim() ?? "");
        return dates.isOpen;
      });
      return open.length > 0;
    };
    if (note(from)) await this.layout.body.lookAhead(note);
  }

  /** Returns false, and takes nothing, if `settleDates` must come first. */
  add(record: CsvRecord): boolean {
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
        const mend = this.options.quote === false ? "Remove it." : "Remove it, or quote its label.";
        throw invalid(`Cannot read ${shown(record.text)}: it adds up the rows above. ${mend}`);
      }
    } catch (error) {
      for (const column of cells) column.length = row;
      // Only a row that cannot be data is taken for a header.
      if (repeatsHeader(record, this.layout.header)) return true;
      const needsOrder = error instanceof FreshetError && error.details.option === "dateOrder";
      if (needsOrder && fields[at].dates.isOpen && record.line > this.#lookedTo) return false;
      const place = at < 0 ? { line: record.line } : { line: record.line, column: fields[at].column.name };
      const data = at < 0 ? record.text : Object.fromEntries(fields.map((f) => [f.column.name, record.cells[f.index]]));
      this.chunker.reject(error, data, bytes, place);
      return true;
    }
    this.#watchForNulls(record);
    if (this.layout.isHeaderGiven && record.line === this.layout.sample[0]?.line) this.#watchForHeader(record);
    this.chunker.accept(bytes, record.line);
    return true;
  }

  take(): Promise<Chunk> {
    this.#totals.endChunk(this.#cells, this.chunker.accepted);
    return this.chunker.takeColumns(this.#fields.map(({ column }) => ({ ...column, nullable: true })), this.#cells);
  }
}

/** The column under each cell of the header. */
function matchHeader(
  layout: CsvLayout,
  find: FindColumn,
  columns: readonly Column[],
  options: SourceOptions,
): (Column | undefined)[] {
  const { cells, line } = layout.header;
  const isNamed = (name: string | null): name is string => name !== null && (name.trim() !== "" || !!find(name));
  try {
    const named = matchNames(cells.filter(isNamed), find, columns, options);
    const matched = cells.map((name) => isNamed(name) ? named.shift() : undefined);
    const index = matched[0] === undefined ? indexName(layout) : undefined;
    const column = index === undefined ? undefined : find("") ?? find(index);
    if (!matched.includes(column)) matched[0] ??= column;
    if (matched.some((column) => column !== undefined)) return matched;
    throw invalid(
      `Cannot read the CSV: none of its columns is the table's. It has ${showAll(filledCells(layout.header))}, and ` +
        `the table has ${showAll(columns.map(({ name }) => name))}. Map them with the rename option.`,
    );
  } catch (error) {
    throw error instanceof FreshetError && !layout.isHeaderGiven ? located(error, { row: 0, line }) : error;
  }
}

/** Cells may be null in any column: whether one is required depends on the write. */
export async function* readCsv(
  reader: InputReader,
  columns: readonly Column[],
  options: ReaderOptions,
): AsyncGenerator<Chunk> {
  const { header = true } = options;
  const names = columns.map(({ name }) => name);
  // The table's own names need no renaming.
  const rename = headerRenamer(header === false ? {} : options);
  const byName = looseMap(columns.map((column) => [column.name, column]));
  const find: FindColumn = (name) => byName(rename(name));
  const layout = await openCsv(reader, options, {
    find: (records, isFirst) => findHeader(isFirst ? records.slice(0, 1) : records, find, options),
    mend: `The table has ${showAll(names)}. Set the rename option if the names differ, the header option or ` +
      `header=false if the file has none, or else the separator option.`,
    names: header === true ? undefined : header || names,
  });
  if (layout === undefined) return;

  const gatherer = new CsvGatherer(layout, matchHeader(layout, find, columns, options), options);
  remarkOnLinesAbove(layout, options);
  remarkOnUnusedEpoch(columns, options);
  const { chunker } = gatherer;
  for await (const records of layout.body.records()) {
    for (const record of records) {
      while (!gatherer.add(record)) await gatherer.settleDates(record);
      if (chunker.isFull) yield await gatherer.take();
    }
  }
  if (!chunker.isEmpty) yield await gatherer.take();
}
