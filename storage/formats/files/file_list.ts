// A source that is an array of files.
export type FileSource = string | URL | Blob;

/** In an array, it is a source by itself, with its name and its partitions. */
export class ListedFile<T extends FileSource = FileSource> {
  constructor(
    readonly path: T | string,
    /** As errors name it. */
    readonly name: string,
    /** The folders above it that are Hive partitions, as they are written, such as `region=eu`. */
    readonly partitions: readonly string[],
    /** Undefined for a pipe. */
    readonly size: number | undefined,
  ) {}
}

export type FileList = readonly (FileSource | ListedFile)[];

function isFile(item: unknown): boolean {
  return typeof item === "string" || item instanceof URL || item instanceof Blob || item instanceof ListedFile;
}

/** Whether the source is an array of files, and not one of rows. */
export function isFileList(source: unknown): source is FileList {
  return Array.isArray(source) && source.length > 0 && source.findIndex((item) => !isFile(item)) < 0;
}
