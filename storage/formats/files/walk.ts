// Opens each file of rows in a source in turn, whatever holds it: a list, a folder, a zip archive or a bundle.
import { FreshetError, invalid } from "../../errors.ts";
import { inFile, UnpackBudget, type UnpackLimits } from "../chunks.ts";
import { type ByteSource, Input, type NamedBlocks } from "../input.ts";
import { lazy } from "../source.ts";
import type { Format, ReaderOptions } from "../source_types.ts";
import { chooseFiles } from "./choose.ts";
import type { FileList } from "./file_list.ts";
import { isFolder, isPartition, listFiles } from "./list.ts";
import type { ZipEntry } from "./zip.ts";

const loadZip = lazy(() => import("./zip.ts"));
const loadBundle = lazy(() => import("./bundle.ts"));

/** Where a file is in its source. */
interface PlaceInSource {
  /** Undefined if the file is all of the source. */
  readonly name?: string;
  /** The folders above it that are Hive partitions, such as `region=eu`. */
  readonly partitions: readonly string[];
  /** How much of the source is read when this much of the file is. */
  progress(fraction: number | undefined): number | undefined;
  /** What holds it, if that is not the caller. */
  readonly holder?: "list" | "zip";
}

type FileContent =
  | { readonly format: Exclude<Format, "xlsx">; readonly input: Input }
  | { readonly format: "xlsx"; readonly parts: readonly ZipEntry[] };

/** It stays open until the next one is asked for. */
export type SourceFile = PlaceInSource & FileContent;

const WHOLE_SOURCE: PlaceInSource = { partitions: [], progress: (fraction) => fraction };

/** Gives each file its share of `whole`'s progress, by size. */
function* withProgress<T extends { size: number | undefined }>(
  files: readonly T[],
  whole: PlaceInSource,
): Generator<[T, PlaceInSource["progress"]]> {
  const total = files.reduce((sum, { size }) => sum + (size ?? NaN), 0);
  let done = 0;
  for (const file of files) {
    const [start, size] = [done, file.size ?? 0];
    yield [file, (fraction = 0) => whole.progress(total > 0 ? (start + fraction * size) / total : undefined)];
    done += size;
  }
}

/** Documents that are zip archives inside, by a part that each has. */
const FOREIGN_ARCHIVES: readonly [part: string, name: string][] = [
  ["xl/workbook.bin", "a binary Excel workbook (.xlsb)"],
  ["META-INF/manifest.xml", "an OpenDocument file, such as .ods"],
  ["Index/Document.iwa", "a Numbers or Pages document"],
  ["[Content_Types].xml", "an Office document that is not a workbook"],
];

function isWorkbook(entries: readonly ZipEntry[]): boolean {
  const has = (part: string): boolean => entries.some(({ relative }) => relative === part);
  if (has("xl/workbook.xml")) return true;
  const foreign = FOREIGN_ARCHIVES.find(([part]) => has(part));
  if (foreign === undefined) return false;
  throw new FreshetError("unsupported_format", `Cannot read the data: it is ${foreign[1]}. Save it as xlsx or CSV.`);
}

class Walk {
  readonly #budget: UnpackBudget;

  constructor(private readonly options: ReaderOptions, limits: UnpackLimits) {
    this.#budget = new UnpackBudget(limits);
  }

  async *list(sources: FileList): AsyncGenerator<SourceFile> {
    const files = await listFiles(sources, this.options);
    for (const [{ path, name, partitions }, progress] of withProgress(files, WHOLE_SOURCE)) {
      yield* this.open(path, { name, partitions, progress, holder: "list" });
    }
  }

  async *open(source: ByteSource | NamedBlocks, place: PlaceInSource): AsyncGenerator<SourceFile> {
    try {
      await using input = await Input.open(source, this.#budget);
      const format = await input.format(this.options.format);
      if (format === "zip") yield* this.#archive(input, place);
      else if (format === "bundle") yield* this.#bundle(input, place);
      else yield { ...place, format, input };
    } catch (error) {
      throw inFile(error, place.name);
    }
  }

  async *#archive(input: Input, place: PlaceInSource): AsyncGenerator<SourceFile> {
    const { zipEntries } = await loadZip();
    const entries = await zipEntries(await input.randomAccess(), this.#budget);
    if (isWorkbook(entries)) return yield { ...place, format: "xlsx", parts: entries };
    if (place.holder === "zip") throw invalid("Cannot read a zip archive inside another. Unpack the outer one first.");
    const files = chooseFiles("the zip archive", entries, remarkingOn(place.name, this.options));
    this.#budget.checkRoom(files.reduce((sum, { size }) => sum + size, 0));
    for (const [{ relative, size, blocks }, progress] of withProgress(files, place)) {
      const name = place.name === undefined ? relative : `${place.name}/${relative}`;
      const partitions = [...place.partitions, ...relative.split("/").slice(0, -1).filter(isPartition)];
      yield* this.open({ name, size, blocks: blocks() }, { name, partitions, progress, holder: "zip" });
    }
  }

  async *#bundle(input: Input, place: PlaceInSource): AsyncGenerator<SourceFile> {
    if (place.holder !== undefined) throw invalid("Cannot read a client's upload as one file among others.");
    const { bundledFiles } = await loadBundle();
    for await (const file of bundledFiles(input.reader, this.#budget, this.options)) {
      const { name, partitions } = file;
      yield* this.open(file, { name, partitions, progress: () => input.fraction, holder: "list" });
    }
  }
}

/** The options, with remarks that name the file. */
export function remarkingOn(file: string | undefined, options: ReaderOptions): ReaderOptions {
  const { onRemark } = options;
  if (file === undefined || onRemark === undefined) return options;
  return { ...options, onRemark: (remark) => onRemark({ ...remark, file }) };
}

/** The options, with a remark that many files would repeat made only for the first of them. */
export function remarkingOnce(options: ReaderOptions): ReaderOptions {
  const { onRemark } = options;
  if (onRemark === undefined) return options;
  const firstFiles = new Map<string, string | undefined>();
  return {
    ...options,
    onRemark(remark) {
      const subject = `${remark.option} ${remark.column}`;
      if (!firstFiles.has(subject)) firstFiles.set(subject, remark.file);
      if (firstFiles.get(subject) === remark.file) onRemark(remark);
    },
  };
}

export async function* filesOf(
  source: ByteSource | FileList,
  options: ReaderOptions,
  limits: UnpackLimits,
): AsyncGenerator<SourceFile> {
  const walk = new Walk(options, limits);
  if (source instanceof Array) yield* walk.list(source);
  else if (await isFolder(source)) yield* walk.list([source as string | URL]);
  else yield* walk.open(source, WHOLE_SOURCE);
}
