// Hive partitions: the folders above a file, such as `region=eu`, as columns of its rows.
import { FreshetError, tooLarge } from "../../errors.ts";
import { KIB } from "../../limits.ts";
import { Batch, type Rows } from "../../schema/batch.ts";
import type { Cell, Column } from "../../schema/types.ts";
import { isPlainObject } from "../../schema/untrusted.ts";
import { jsonWriter } from "../../schema/values.ts";
import { CELL_BYTES, shown } from "../chunks.ts";
import { csvCellReader } from "../csv/cells.ts";
import type { DecimalMarks } from "../csv/spellings.ts";
import { matchNames, renamed } from "../names.ts";
import type { ReaderOptions } from "../source_types.ts";

const NULL_VALUE = "__HIVE_DEFAULT_PARTITION__";
/** As long as a path can be. They are added to every row, and an archive's names may be far longer. */
const PARTITIONS_LENGTH_MAX = 4 * KIB;

/** Numbers in a path are written as programs write them. */
export const PATH_MARKS: DecimalMarks = { point: true, comma: false, pointIsSettled: true, commaIsSettled: false };

/** Writers escape bytes as `%2F`. A percent sign that begins no escape is itself. */
function unescaped(text: string): string {
  return text.replace(/(?:%[\da-f]{2})+/gi, (escapes) => {
    try {
      return decodeURIComponent(escapes);
    } catch {
      return escapes;
    }
  });
}

/** The text of each key, or null. Of a key that comes twice, the folder nearest to the file counts. */
export function partitionTexts(folders: readonly string[], { nulls }: ReaderOptions): Map<string, string | null> {
  if (folders.join("/").length > PARTITIONS_LENGTH_MAX) {
    throw tooLarge(`Cannot read partitions of over ${PARTITIONS_LENGTH_MAX} characters in a path. Shorten them.`);
  }
  return new Map(folders.map((folder) => {
    const equals = folder.indexOf("=");
    const text = unescaped(folder.slice(equals + 1));
    return [unescaped(folder.slice(0, equals)), text === NULL_VALUE || nulls?.includes(text) ? null : text];
  }));
}

function cellOf(text: string | null, { name, type }: Column, options: ReaderOptions): Cell {
  try {
    return text === null ? null : csvCellReader(type, PATH_MARKS, options)(text);
  } catch (error) {
    if (!(error instanceof FreshetError)) throw error;
    const message = `Partition ${shown(name)} of its path: ${error.message}`;
    throw new FreshetError(error.code, message, { ...error.details, column: name });
  }
}

/** What one file's path says, in the table's types. Where the file has the column itself, its values are kept. */
export class HiveValues {
  readonly #values: { column: Column; cell: Cell }[];
  readonly #members: Record<string, unknown>;
  /** A rough size of what is added to each row. */
  readonly rowBytes: number;

  constructor(folders: readonly string[], columns: readonly Column[], options: ReaderOptions) {
    const texts = partitionTexts(folders, options);
    const find = (key: string): Column | undefined => columns.find(({ name }) => name === renamed(key, options));
    const matched = matchNames([...texts.keys()], find, columns, options);
    this.#values = [...texts.values()].flatMap((text, index) => {
      const column = matched[index];
      return column === undefined ? [] : [{ column, cell: cellOf(text, column, options) }];
    });
    this.rowBytes = [...texts.values()].reduce((sum, text) => sum + CELL_BYTES + (text?.length ?? 0), 0);
    this.#members = Object.fromEntries(
      this.#values.map(({ column, cell }) => [column.name, cell === null ? null : jsonWriter(column.type)(cell)]),
    );
  }

  has(column: Column): boolean {
    return Object.hasOwn(this.#members, column.name);
  }

  /** What is not an object passes as it is. */
  addToRow(row: unknown): unknown {
    return isPlainObject(row) ? { ...this.#members, ...row } : row;
  }

  addTo(rows: Rows): Rows {
    if (!(rows instanceof Batch)) return rows.map((row) => this.addToRow(row));
    const vectors = this.#values
      .filter(({ column }) => !rows.vectors.some(({ name }) => name === column.name))
      .map(({ column: { name, type }, cell }) => {
        return { name, type, nullable: true, cells: new Array<Cell>(rows.length).fill(cell) };
      });
    return new Batch(rows.length, [...rows.vectors, ...vectors]);
  }
}
