// The files that an import names. Each is an import of its own, named by its content, so none is stored twice.
import { createHash } from "node:crypto";
import type { ListedFile } from "../../../storage/formats/files/file_list.ts";
import { listFiles } from "../../../storage/formats/files/list.ts";
import { Input } from "../../../storage/formats/input.ts";
import type { ReaderOptions, Source } from "../../../storage/formats/source_types.ts";
import { UsageError } from "../../flags.ts";
import type { Arguments } from "../command.ts";
import { readStream } from "../files.ts";
import { oneLine, remark, writeAll } from "../terminal.ts";

export interface ImportFile {
  readonly path: string;
  readonly source: Source;
  readonly size: number;
  readonly idempotencyKey: string;
}

export interface Inputs {
  /** All the files, as one source. */
  readonly source: Source;
  readonly files: readonly ImportFile[];
  /** Whether the operands are anything but one file. */
  readonly areSeveral: boolean;
  /** Whether they are one zip archive or workbook. */
  readonly isArchive: boolean;
  /** What `--idempotency-key` must be to go on with this run. */
  readonly runKey: string | undefined;
}

/** A pipe is copied to a temporary file, which goes when the process exits, since it is read more than once. */
async function pathOf(operand: string, signal: AbortSignal): Promise<string> {
  const status = operand === "-" ? undefined : await Deno.stat(operand).catch(() => undefined);
  if (status?.isFile || status?.isDirectory) return operand;
  const stream = await readStream(operand);
  const path = await Deno.makeTempFile({ prefix: "freshet-" });
  addEventListener("unload", () => Deno.removeSync(path));
  using copy = await Deno.open(path, { write: true });
  await stream.pipeTo(new WritableStream({ write: (chunk) => writeAll(copy, chunk) }), { signal, preventCancel: true });
  return path;
}

/** Of the content, so a file is known again under another name or time. In another partition it holds other rows. */
async function hashOf(path: string, partitions: readonly string[], signal: AbortSignal): Promise<string> {
  const hash = createHash("sha256");
  const stream = await readStream(path);
  await stream.pipeTo(new WritableStream({ write: (chunk) => void hash.update(chunk) }), { signal });
  if (partitions.length > 0) hash.update(`\0${partitions.join("/")}`);
  return hash.digest("hex").slice(0, 32);
}

/** A file that two operands reach, such as a folder and a file in it, is read once. */
async function distinct(listed: readonly ListedFile<string>[]): Promise<ListedFile<string>[]> {
  const byRealPath = new Map<string, ListedFile<string>>();
  for (const file of listed) {
    const realPath = await Deno.realPath(file.path);
    if (!byRealPath.has(realPath)) byRealPath.set(realPath, file);
  }
  return [...byRealPath.values()];
}

async function isZip(path: string): Promise<boolean> {
  await using input = await Input.open(path);
  return await input.format() === "zip";
}

/** A pattern such as `region=eu/*.csv` may match only one file, and its rows would then lack the region unnoticed. */
async function remarkOnPartitions(path: string): Promise<void> {
  const [{ partitions }] = await listFiles([path]);
  if (partitions.length === 0) return;
  const mend = `To store ${oneLine(partitions.join("/"))} with its rows, import its folder instead.`;
  remark(`Note: A file that is named by itself takes no columns from its path. ${mend}`);
}

export async function openInputs(args: Arguments, options: ReaderOptions, signal: AbortSignal): Promise<Inputs> {
  if (args.has("again") && args.has("idempotency-key")) {
    throw new UsageError("Give --again or --idempotency-key, not both.");
  }
  const givenKey = args.has("again") ? `again-${crypto.randomUUID()}` : args.text("idempotency-key");
  const kind = args.text("op") ?? "file";
  const paths: string[] = [];
  for (const operand of args.operands.slice(1)) paths.push(await pathOf(operand, signal));

  const [path] = paths;
  const { isFile, size } = await Deno.stat(path);
  if (paths.length === 1 && isFile) {
    const runKey = givenKey ?? `${kind}-${await hashOf(path, [], signal)}`;
    const files = [{ path, source: path, size, idempotencyKey: runKey }];
    if (!args.has("json")) await remarkOnPartitions(path);
    return { source: path, files, areSeveral: false, isArchive: await isZip(path), runKey };
  }

  const listed = await distinct(await listFiles(paths, options));
  const files: ImportFile[] = [];
  const timesSeen = new Map<string, number>();
  for (const file of listed) {
    const hash = await hashOf(file.path, file.partitions, signal);
    // Two parts of one data set may be the same, byte for byte, and both hold rows.
    const nth = (timesSeen.get(hash) ?? 0) + 1;
    timesSeen.set(hash, nth);
    const idempotencyKey = `${givenKey ?? kind}-${hash}${nth > 1 ? `-${nth}` : ""}`;
    files.push({ path: file.path, source: [file], size: file.size ?? 0, idempotencyKey });
  }
  return { source: listed, files, areSeveral: true, isArchive: false, runKey: givenKey };
}
