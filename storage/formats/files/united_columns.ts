// The columns that hold the rows of several files: every name, in the narrowest type that holds what each file has.
import { invalid } from "../../errors.ts";
import { COLUMNS_MAX } from "../../limits.ts";
import { DECIMAL_PRECISION_MAX } from "../../schema/numbers.ts";
import { parseType } from "../../schema/parse_type.ts";
import { type ColumnType, typeName } from "../../schema/types.ts";
import { isFloat } from "../../schema/values.ts";
import { shown } from "../chunks.ts";
import { type InferredColumns, tooManyColumns } from "../infer_types.ts";

const INTEGER_DIGITS: Partial<Record<ColumnType["kind"], number>> = { int32: 10, int64: 19 };

/** Of an integer or a decimal. */
function digitsOf(type: ColumnType): { whole: number; scale: number } | undefined {
  if (type.kind === "decimal") return { whole: type.precision - type.scale, scale: type.scale };
  const whole = INTEGER_DIGITS[type.kind];
  return whole === undefined ? undefined : { whole, scale: 0 };
}

/** Undefined if no type holds both. */
function widened(a: ColumnType, b: ColumnType): ColumnType | undefined {
  if (typeName(a) === typeName(b)) return a;
  if ([a, b].every(({ kind }) => kind === "date" || kind === "timestamp")) return { kind: "timestamp" };
  if (![a, b].every((type) => isFloat(type) || digitsOf(type))) return undefined;
  if (isFloat(a) || isFloat(b)) return { kind: "float64" };
  if (a.kind !== "decimal" && b.kind !== "decimal") return { kind: "int64" };
  const [first, second] = [digitsOf(a)!, digitsOf(b)!];
  const scale = Math.max(first.scale, second.scale);
  const precision = Math.min(DECIMAL_PRECISION_MAX, Math.max(first.whole, second.whole) + scale);
  return { kind: "decimal", precision, scale };
}

/** The type that one file gives a column. */
interface Claim {
  readonly type: ColumnType;
  readonly file: string;
}

interface Seen {
  /** In how many files it has no nulls, by their schemas. */
  required: number;
  /** What holds the files that declare their types and have a value in it. */
  declared?: Claim;
  /** What holds the files of text. */
  inferred?: Claim;
  /** Its type if no file has a value in it. */
  fallback: ColumnType;
}

function unite(name: string, earlier: Claim | undefined, later: Claim): Claim {
  if (earlier === undefined) return later;
  const type = widened(earlier.type, later.type);
  if (type !== undefined) return typeName(type) === typeName(earlier.type) ? earlier : { type, file: later.file };
  const [first, second] = [earlier, later].map(({ type, file }) => `${typeName(type)} in ${JSON.stringify(file)}`);
  throw invalid(
    `Cannot infer column ${shown(name)}: it is ${first}, and ${second}. Cast it in one of them, or import them apart.`,
    { column: name, file: later.file },
  );
}

export class UnitedColumns {
  readonly #seen = new Map<string, Seen>();
  #files = 0;

  /** `settled` are the columns whose types the caller will set, so that files may disagree on them. */
  constructor(private readonly settled: readonly string[] = []) {}

  #add(columns: InferredColumns, claim: (seen: Seen, name: string, type: ColumnType) => void): void {
    if (columns.length > 0) this.#files++;
    for (const [name, text] of columns) {
      const { type, nullable } = parseType(text);
      const seen = this.#seen.get(name) ?? { required: 0, fallback: type };
      this.#seen.set(name, seen);
      if (this.#seen.size > COLUMNS_MAX) throw tooManyColumns();
      if (!nullable) seen.required++;
      if (!this.settled.includes(name)) claim(seen, name, type);
    }
  }

  /** A file with a schema. The type of a column that is all null says nothing, since its writer had to make one up. */
  addDeclared(file: string, columns: InferredColumns, allNull: ReadonlySet<string>): void {
    this.#add(columns, (seen, name, type) => {
      if (!allNull.has(name)) seen.declared = unite(name, seen.declared, { type, file });
    });
  }

  /** A file of text, whose types hold the values of the files of text before it too. */
  addInferred(file: string, columns: InferredColumns): void {
    this.#add(columns, (seen, _, type) => seen.inferred = { type, file });
  }

  columns(): InferredColumns {
    return Array.from(this.#seen, ([name, { required, declared, inferred, fallback }]) => {
      const claim = inferred === undefined ? declared : unite(name, declared, inferred);
      return [name, typeName(claim?.type ?? fallback) + (required === this.#files ? "" : "?")];
    });
  }
}
