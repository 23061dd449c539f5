// Which files of a folder or an archive hold rows, and in what order. It goes by names alone.
import { FreshetError, invalid } from "../../errors.ts";
import { KIB } from "../../limits.ts";
import { formatOfName } from "../extensions.ts";
import type { Format, ReaderOptions } from "../source_types.ts";

/** More files than this are refused, since their names are held in memory. */
export const FILES_MAX = 200_000;
/** What a file in an archive or a bundle counts for against the limit of a write, besides its bytes. */
export const FILE_COST_BYTES = 16 * KIB;
const NAMES_SHOWN_MAX = 3;

export function isDotted(name: string): boolean {
  return /^\.(?!\.?$)/.test(name);
}

/** As Spark has it, which also covers what macOS adds to an archive. A partition's value may end in anything. */
export function isHidden(name: string): boolean {
  return isDotted(name) || /^_[^=]*$/.test(name);
}

/** Checksums, copies under way, Excel's lock files, and what Windows adds to a folder. */
const SIDE_FILE = /\.crc$|\._COPYING_$|^~\$|^(?:Thumbs\.db|desktop\.ini)$/;

function baseName({ relative }: FoundFile): string {
  return relative.slice(relative.lastIndexOf("/") + 1);
}

function mayHoldRows(file: FoundFile): boolean {
  const name = baseName(file);
  const isInHiddenFolder = file.relative.split("/").slice(0, -1).some(isHidden);
  return file.size > 0 && !isInHiddenFolder && !isDotted(name) && !SIDE_FILE.test(name);
}

export function tooManyFiles(): FreshetError {
  return new FreshetError("too_large", `Cannot read over ${FILES_MAX} files at once. Import them in parts.`);
}

const TABLE_MARKS: readonly [mark: RegExp, table: string][] = [
  [/(?:^|\/)_delta_log(?:\/|$)/, "a Delta"],
  [/(?:^|\/)metadata\/[^/]*\.metadata\.json(?:\.gz)?$/, "an Iceberg"],
  [/(?:^|\/)\.hoodie(?:\/|$)/, "a Hudi"],
];

/** Refuses `holder` if `path`, which is inside it, shows that it holds a table whose log says which files count. */
export function checkNotLakeTable(holder: string, path: string): void {
  const found = TABLE_MARKS.find(([mark]) => mark.test(path));
  if (found === undefined) return;
  throw new FreshetError(
    "unsupported_format",
    `Cannot read ${holder}: it holds ${found[1]} table, whose files include rows that were deleted or replaced. ` +
      `Export the table to Parquet, with DuckDB or Spark, and import that.`,
  );
}

const DOCUMENT = /(?:^|\/)(?:read_?me|licen[cs]e|notice|changelog)[^/]*$|\.(?:md|pdf|html?|docx?|png|jpe?g)$/i;

/** JSON and NDJSON are one kind. */
function kindOf(format: Format | undefined): string | undefined {
  return format === "ndjson" ? "json" : format;
}

function kindOfName(path: string): string | undefined {
  return /\.zip$/i.test(path) ? "zip" : kindOf(formatOfName(path));
}

/** Pads numbers, so that `part-2` comes before `part-10` in any locale. */
function sortKey(path: string): string {
  return `${path.replace(/\d+/g, (digits) => digits.padStart(20, "0")).replaceAll("/", "\x01")}\0${path}`;
}

function listed(files: readonly FoundFile[]): string {
  const names = files.slice(0, NAMES_SHOWN_MAX).map(({ relative }) => JSON.stringify(relative)).join(", ");
  return files.length > NAMES_SHOWN_MAX ? `${names} and ${files.length - NAMES_SHOWN_MAX} more` : names;
}

export interface FoundFile {
  /** Its path inside the folder or the archive, with forward slashes. */
  readonly relative: string;
  readonly size: number;
}

/**
 * The files whose extension names a format, which must be the same one or the one asked for. If there are none, those
 * that name no format, as Hive's `000000_0`. `holder` is the folder or the archive, as a message names it.
 */
export function chooseFiles<T extends FoundFile>(holder: string, found: readonly T[], options: ReaderOptions): T[] {
  for (const { relative } of found) checkNotLakeTable(holder, relative);
  const likely = found.filter(mayHoldRows);
  const files = likely
    .filter((file) => !isHidden(baseName(file)))
    .map((file) => ({ file, key: sortKey(file.relative), kind: kindOfName(file.relative) }))
    .sort((a, b) => a.key < b.key ? -1 : Number(a.key > b.key));
  const ofKind = (kind: string | undefined): T[] => files.flatMap((entry) => entry.kind === kind ? [entry.file] : []);

  const kinds = [...new Set(files.flatMap(({ kind }) => kind ?? []))];
  if (options.format === undefined && kinds.length > 1) {
    throw invalid(
      `Cannot read ${holder}: it has files of several formats, such as ${
        listed(kinds.map((kind) => ofKind(kind)[0]))
      }. ` +
        `Set the format option to read those of one.`,
    );
  }
  const kind = kindOf(options.format) ?? kinds[0];
  const unnamed = ofKind(undefined);
  const candidates = [
    kind === undefined ? [] : ofKind(kind),
    unnamed.filter(({ relative }) => !DOCUMENT.test(relative)),
    ofKind("zip"),
  ];
  const chosen = candidates.find((files) => files.length > 0);
  if (chosen === undefined) {
    const others = files.length > 0 ? `, only ${listed(files.map(({ file }) => file))}` : "";
    throw invalid(`Cannot read ${holder}: it has no ${options.format ?? "data"} files${others}. Name another source.`);
  }
  const isChosen = new Set(chosen);
  const underscored = likely.filter((file) => isHidden(baseName(file)) && kind && kindOfName(file.relative) === kind);
  const passedOver = [...underscored, ...ofKind("zip"), ...unnamed].filter((file) => !isChosen.has(file));
  if (passedOver.length > 0) {
    const message = `Passed over ${listed(passedOver)} in ${holder}. ` +
      `Such a file can be imported by itself, with the format option if its name gives none.`;
    options.onRemark?.({ option: "format", message });
  }
  return chosen;
}
