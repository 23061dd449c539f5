// Which fields of Arrow or Parquet data become which columns, for inference and for reading alike.
import { FreshetError, invalid } from "../errors.ts";
import { ExactNumber } from "../schema/batch.ts";
import { formatDecimal } from "../schema/numbers.ts";
import { type Cell, type Column, type ColumnType, type Integer, typeName } from "../schema/types.ts";
import { cellReader, formatTimestamp, isFloat } from "../schema/values.ts";
import { shown } from "./chunks.ts";
import type { Columnar, SourceField } from "./columnar.ts";
import { durationText, UNIT_NAMES } from "./durations.ts";
import { EpochWatch, microsOfEpoch } from "./epoch.ts";
import { parseJson } from "./json/parse.ts";
import { valueAt } from "./json/paths.ts";
import { matchNames, renamed } from "./names.ts";
import { isUnnamedIndex } from "./pandas_index.ts";
import { BadValue } from "./scalars.ts";
import type { ReaderOptions } from "./source_types.ts";

/** One column of the rows that are read. */
export interface Choice {
  readonly name: string;
  readonly type: ColumnType;
  readonly nullable: boolean;
  /** The index of the field that it comes from. Several may come from one. */
  readonly index: number;
  /** Takes the field's cells that are not null. Throws `BadValue`. */
  readonly convert?: (cell: Cell) => Cell;
}

export interface ChoiceOptions extends ReaderOptions {
  /** A file's timestamps are checked more strictly than a program's: see `EpochWatch`. */
  readonly isFile?: boolean;
}

/** A field, or something inside one that `rename` names by a path with dots. */
interface OfferedField {
  /** Its name or its path, before `rename`. */
  readonly label: string;
  readonly index: number;
  /** What leads to it from the field, if it is inside. */
  readonly path?: string;
  /** Undefined where the schema does not say, as inside a map or JSON text. */
  readonly declared: SourceField | undefined;
}

const STRING: ColumnType = { kind: "string" };
const TIMESTAMP: ColumnType = { kind: "timestamp" };
const JSON_TYPE: ColumnType = { kind: "json" };

function unreadableField(name: string): FreshetError {
  return invalid(
    `Cannot read column ${shown(name)}: no column type holds unions, variants or run-end encoded values. ` +
      `Cast it before you write the file, or leave it out with ignoreUnknown.`,
    { column: name },
  );
}

/** Undefined if the path leads nowhere, so that one `rename` may serve files of several shapes. */
function memberAt(label: string, fields: readonly SourceField[]): Omit<OfferedField, "label"> | undefined {
  const index = fields.findIndex(({ name, type }) => type?.kind === "json" && label.startsWith(`${name}.`));
  if (index < 0) return undefined;
  const { name, members } = fields[index];
  const path = label.slice(name.length + 1);
  if (members === undefined) return { index, path, declared: undefined };
  const member = members.find(({ name }) => name === path);
  if (member !== undefined) return { index, path, declared: member };
  const deeper = memberAt(path, members);
  return deeper && { index, path, declared: deeper.declared };
}

function isRenamed(name: string, { rename = {} }: ReaderOptions): boolean {
  return Object.hasOwn(rename, name);
}

/** An index of row numbers is no loss. One of times or labels may be. */
function remarkOnLostIndex({ name, type }: SourceField, options: ReaderOptions): void {
  if (options.ignoreUnknown || type?.kind === "int64" || type?.kind === "int32") return;
  const message = `The index of the pandas frame was left out, since it has no name of its own. To keep it, map ` +
    `${shown(name)} to a column with the rename option.`;
  options.onRemark?.({ option: "rename", column: name, message });
}

function candidatesOf({ fields }: Columnar, options: ReaderOptions): OfferedField[] {
  const candidates: OfferedField[] = [];
  for (const [index, field] of fields.entries()) {
    if (isUnnamedIndex(field.name) && !isRenamed(field.name, options)) remarkOnLostIndex(field, options);
    else candidates.push({ label: field.name, index, declared: field });
  }
  for (const label of Object.keys(options.rename ?? {})) {
    const member = fields.some(({ name }) => name === label) ? undefined : memberAt(label, fields);
    if (member !== undefined) candidates.push({ label, ...member });
  }
  return candidates;
}

/** Makes the failures of `convert` spoil only their rows. */
function rowByRow(convert: (cell: Cell) => Cell): (cell: Cell) => Cell {
  return (cell) => {
    try {
      return convert(cell);
    } catch (error) {
      throw error instanceof FreshetError ? new BadValue(error.code, error.message, error.details) : error;
    }
  };
}

type NumberReader = (value: number | bigint | ExactNumber) => Cell;

/** Reads the numbers that go into a timestamp column. */
function epochReader(name: string, options: ChoiceOptions): NumberReader {
  const { epoch } = options;
  const readMilliseconds = cellReader(TIMESTAMP);
  if (epoch !== undefined) {
    // Only NaN and the infinities are no numerals, and they are refused as they would be in any unit.
    return (value) =>
      microsOfEpoch(value instanceof ExactNumber ? value.text : String(value), epoch) ?? readMilliseconds(value);
  }
  const watch = new EpochWatch(name, options, options.isFile ?? false);
  return (value) => {
    watch.check(value);
    return readMilliseconds(value);
  };
}

/** The same choice for a timestamp column, with its numbers as times. */
function withTimes(choice: Choice, options: ChoiceOptions): Choice {
  const { name, type, convert: pick = (cell) => cell } = choice;
  const { epoch } = options;
  const then = (to: ColumnType, convert: (cell: Cell) => Cell): Choice => ({
    ...choice,
    type: to,
    convert: rowByRow((cell) => {
      const picked = pick(cell);
      return picked === null ? null : convert(picked);
    }),
  });
  if (type.kind === "string" && epoch !== undefined) {
    return then(STRING, (cell) => {
      const micros = microsOfEpoch(cell as string, epoch);
      return micros === undefined ? cell : formatTimestamp(micros);
    });
  }
  const read = epochReader(name, options);
  if (type.kind === "decimal") {
    return then(TIMESTAMP, (cell) => read(new ExactNumber(formatDecimal(cell as Integer, type.scale))));
  }
  const isNumber = type.kind === "int32" || type.kind === "int64" || isFloat(type);
  return isNumber ? then(TIMESTAMP, (cell) => read(cell as number | bigint)) : choice;
}

/** Takes a value out of a field's JSON text, which holds every type exactly. */
function memberChoice(
  candidate: OfferedField,
  name: string,
  wanted: ColumnType | undefined,
  options: ChoiceOptions,
): Choice {
  const { index, path, declared } = candidate;
  const type = declared?.durationUnit === undefined ? declared?.type ?? wanted ?? JSON_TYPE : STRING;
  const read = cellReader(type);
  const readNumber = type.kind === "timestamp" ? epochReader(name, options) : read;
  const convert = rowByRow((cell) => {
    const value = valueAt(parseJson(cell as string), path!) ?? null;
    if (value === null) return null;
    return typeof value === "number" || value instanceof ExactNumber ? readNumber(value) : read(value);
  });
  return { name, type, nullable: true, index, convert };
}

function remarkOnCount(name: string, what: string, mend: string, options: ReaderOptions): void {
  options.onRemark?.({ option: "type", column: name, message: `Column ${shown(name)} was read as ${what}. ${mend}.` });
}

/** `wanted` is the type of the table's column, if there is one yet. The write converts whatever still differs. */
function fieldChoice(
  field: SourceField,
  index: number,
  name: string,
  wanted: ColumnType | undefined,
  options: ReaderOptions,
): Choice {
  const { type, nullable, durationUnit: unit } = field;
  if (type === undefined) throw unreadableField(name);
  if (unit !== undefined && (wanted === undefined || wanted.kind === "string")) {
    return { name, type: STRING, nullable, index, convert: (cell) => durationText(cell as Integer, unit) };
  }
  if (unit !== undefined) {
    const mend = "A column of type string would keep the unit of these durations, as in PT1M30S";
    remarkOnCount(name, `a count of ${UNIT_NAMES[unit]}`, mend, options);
  }
  if (field.isPeriod) {
    const mend = "For times, convert it with to_timestamp() before you write the file";
    remarkOnCount(name, "a count of pandas periods since 1970", mend, options);
  }
  return { name, type, nullable, index };
}

function choiceOf(
  candidate: OfferedField,
  name: string,
  wanted: ColumnType | undefined,
  options: ChoiceOptions,
): Choice {
  const choice = candidate.path === undefined
    ? fieldChoice(candidate.declared!, candidate.index, name, wanted, options)
    : memberChoice(candidate, name, wanted, options);
  return wanted?.kind === "timestamp" ? withTimes(choice, options) : choice;
}

/** Every field that is stored, under its own name. */
export function everyField({ fields }: Columnar): Choice[] {
  return fields.flatMap((field, index) =>
    field.isImplied ? [] : [fieldChoice(field, index, field.name, undefined, {})]
  );
}

/** The columns of a table that holds the source, under their names after `rename`. */
export function inferFields(source: Columnar, options: ReaderOptions): [name: string, type: string][] {
  return candidatesOf(source, options)
    .filter(({ index }) => source.fields[index].type !== undefined || !options.ignoreUnknown)
    .map((candidate) => choiceOf(candidate, renamed(candidate.label, options), undefined, options))
    .map(({ name, type, nullable }) => [name, typeName(type) + (nullable ? "?" : "")]);
}

const NAMES_SHOWN_MAX = 20;

function noColumnMatches({ format, fields }: Columnar): FreshetError {
  const names = fields.slice(0, NAMES_SHOWN_MAX).map(({ name }) => shown(name)).join(", ");
  return invalid(
    `Cannot read the ${format} data: none of its columns is the table's. It has ${names}` +
      `${fields.length > NAMES_SHOWN_MAX ? " and more" : ""}. Map them with the rename option.`,
  );
}

/** What goes into the table's columns. Refuses a field that has no column, unless the options leave it out. */
export function chooseFields(source: Columnar, columns: readonly Column[], options: ChoiceOptions): Choice[] {
  const byName = new Map(columns.map((column) => [column.name, column]));
  const find = (label: string): Column | undefined => byName.get(renamed(label, options));
  const isImplied = ({ index }: OfferedField): boolean => source.fields[index].isImplied === true;
  const candidates = candidatesOf(source, options).filter((candidate) =>
    !isImplied(candidate) || find(candidate.label)
  );
  const matched = matchNames(candidates.map(({ label }) => label), find, columns, options);
  if (source.fields.length > 0 && candidates.every((candidate, at) => isImplied(candidate) || !matched[at])) {
    throw noColumnMatches(source);
  }
  return matched.flatMap((column, at) => column ? [choiceOf(candidates[at], column.name, column.type, options)] : []);
}
