// Lists the files of a source that is a folder or several files. The client uses it too, so it needs no Deno.
import type { Stats } from "node:fs";
import { FreshetError } from "../../errors.ts";
import type { ReaderOptions } from "../source_types.ts";
import {
  checkNotLakeTable,
  chooseFiles,
  FILES_MAX,
  type FoundFile,
  isDotted,
  isHidden,
  tooManyFiles,
} from "./choose.ts";
import { type FileSource, ListedFile } from "./file_list.ts";

type FileSystem = typeof import("node:fs");

function refusal(path: string | URL, why: string, code: "invalid" | "not_found" = "invalid"): FreshetError {
  return new FreshetError(code, `Cannot read ${JSON.stringify(String(path))}: ${why}.`);
}

/** Runs a call of the file system about `path`, and words its failure. */
async function onFile<T>(path: string | URL, call: (files: FileSystem) => Promise<T>): Promise<T> {
  // Asked for by name, so that no bundler for browsers trips over it.
  const files = globalThis.process?.getBuiltinModule?.("node:fs");
  if (files === undefined) throw refusal(path, "this runtime has no files. Pass a Blob or a stream");
  if (path instanceof URL ? path.protocol !== "file:" : /^(?:https?|s3):\/\//i.test(path)) {
    throw refusal(path, "only local files are opened. Fetch it, and pass the response's body");
  }
  try {
    return await call(files);
  } catch (error) {
    const { code, message } = error as Error & { code?: string };
    if (code === "ENOENT") throw refusal(path, "there is no such file. Check the path", "not_found");
    throw refusal(path, `${message}. Check the path`);
  }
}

export function statusOf(path: string | URL): Promise<Stats> {
  return onFile(path, (files) => files.promises.stat(path));
}

export async function isFolder(source: unknown): Promise<boolean> {
  return (typeof source === "string" || source instanceof URL) && (await statusOf(source)).isDirectory();
}

function namesIn(folder: string): Promise<string[]> {
  return onFile(folder, async (files) => (await files.promises.readdir(folder)).sort());
}

export function isPartition(folder: string): boolean {
  return folder.indexOf("=") > 0;
}

/** The unbroken run of partitions at the end of these folders. An `=` further up is taken for chance. */
function lastPartitions(folders: readonly string[]): string[] {
  return folders.slice(folders.findLastIndex((folder) => !isPartition(folder)) + 1);
}

/** Follows links, but enters each folder once. */
async function findFiles(root: string): Promise<FoundFile[]> {
  const holder = JSON.stringify(root);
  const found: FoundFile[] = [];
  const entered = new Set<string>();
  const enter = async (inside: string): Promise<void> => {
    const folder = `${root}/${inside}`;
    const real = await onFile(folder, (files) => files.promises.realpath(folder));
    if (entered.has(real)) return;
    entered.add(real);
    for (const name of await namesIn(folder)) {
      const relative = inside + name;
      checkNotLakeTable(holder, relative);
      if (isDotted(name)) continue;
      const status = await statusOf(folder + name);
      if (status.isDirectory() && !isHidden(name)) await enter(`${relative}/`);
      else if (status.isFile()) found.push({ relative, size: status.size });
      if (found.length > FILES_MAX) throw tooManyFiles();
    }
  };
  await enter("");
  return found;
}

/** An Iceberg table keeps its files in `data`, beside the `metadata` that says which of them count. */
async function checkNotTableData(folder: string): Promise<void> {
  if (!/(?:^|\/)data$/.test(folder)) return;
  const names = await namesIn(`${folder}/../metadata`).catch(() => []);
  for (const name of names) checkNotLakeTable(JSON.stringify(folder), `metadata/${name}`);
}

function pathOf(source: string | URL): string {
  const path = source instanceof URL ? process.getBuiltinModule("node:url").fileURLToPath(source) : source;
  return process.platform === "win32" ? path.replaceAll("\\", "/") : path;
}

async function filesAt<T extends string | URL>(source: T, options: ReaderOptions): Promise<ListedFile<T>[]> {
  const status = await statusOf(source);
  const name = pathOf(source).replace(/(?<=.)\/+$/, "");
  const segments = name.split("/");
  if (!status.isDirectory()) {
    const size = status.isFile() ? status.size : undefined;
    return [new ListedFile(source, name, lastPartitions(segments.slice(0, -1)), size)];
  }
  await checkNotTableData(name);
  return chooseFiles(JSON.stringify(name), await findFiles(name), options).map(({ relative, size }) => {
    const path = `${name}/${relative}`;
    const partitions = [...lastPartitions(segments), ...relative.split("/").slice(0, -1).filter(isPartition)];
    return new ListedFile<T>(path, path, partitions, size);
  });
}

/** The files of these sources, in the order in which they are read. A folder gives its files, at any depth. */
export async function listFiles<T extends FileSource>(
  sources: readonly (T | ListedFile<T>)[],
  options: ReaderOptions = {},
): Promise<ListedFile<T>[]> {
  const listed: ListedFile<T>[] = [];
  for (const [index, source] of sources.entries()) {
    if (source instanceof ListedFile) listed.push(source);
    else if (source instanceof Blob) {
      const name = (source as Blob as File).name || `blob ${index}`;
      listed.push(new ListedFile<T>(source, name, lastPartitions(name.split("/").slice(0, -1)), source.size));
    } else {
      for (const file of await filesAt(source as Exclude<T, Blob>, options)) listed.push(file);
    }
    if (listed.length > FILES_MAX) throw tooManyFiles();
  }
  return listed;
}
