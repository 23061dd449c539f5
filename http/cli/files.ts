// Where a command's bytes come from and go to: a named file, or with `-` a standard stream.
import { FreshetError, invalid } from "../../storage/errors.ts";
import { UsageError } from "../flags.ts";
import { quoted } from "./command.ts";
import { writeAll } from "./terminal.ts";

function fileError(action: string, path: string, error: unknown): FreshetError {
  const missing = error instanceof Deno.errors.NotFound;
  const why = missing ? "there is no such file or folder" : (error as Error).message.replace(/ \(os error.*/s, "");
  return new FreshetError(
    missing ? "not_found" : "invalid",
    `Cannot ${action} ${quoted(path)}: ${why}. Check the path.`,
  );
}

export async function openFile(path: string, options: Deno.OpenOptions = { read: true }): Promise<Deno.FsFile> {
  try {
    return await Deno.open(path, options);
  } catch (error) {
    throw fileError(options.write || options.append ? "write" : "read", path, error);
  }
}

export async function readStream(path: string): Promise<ReadableStream<Uint8Array>> {
  if (path === "-") {
    if (Deno.stdin.isTerminal()) throw new UsageError("Nothing is piped in. Name a file.");
    return Deno.stdin.readable;
  }
  if ((await Deno.stat(path).catch(() => null))?.isDirectory) {
    throw invalid(`Cannot read ${quoted(path)}: it is a folder. Name a file.`);
  }
  return (await openFile(path)).readable;
}

/** Refuses to write over a file that the command itself is using. */
export async function checkDistinct(output: string, used: string): Promise<void> {
  const [a, b] = await Promise.all([output, used].map((path) => Deno.realPath(path).catch(() => null)));
  if (a !== null && a === b) throw new UsageError(`Writing to ${quoted(output)} would destroy it. Name another file.`);
}

/**
 * Returns how many bytes it wrote. A plain file appears only once it is whole, so a failure never leaves half of one
 * nor harms the one before.
 */
export async function writeStream(path: string, chunks: AsyncIterable<Uint8Array>): Promise<number> {
  let bytes = 0;
  const copyTo = async (file: Deno.FsFile | typeof Deno.stdout): Promise<void> => {
    for await (const chunk of chunks) {
      await writeAll(file, chunk);
      bytes += chunk.length;
    }
  };
  const existing = path === "-" ? null : await Deno.lstat(path).catch(() => null);
  if (path === "-") await copyTo(Deno.stdout);
  else if (existing && !existing.isFile) {
    using file = await openFile(path, { write: true, create: true, truncate: true });
    await copyTo(file);
  } else {
    const partial = `${path}.${Deno.pid}.partial`;
    const file = await Deno.open(partial, { write: true, createNew: true, mode: existing?.mode ?? undefined })
      .catch((error) => Promise.reject(fileError("write", path, error)));
    try {
      await copyTo(file).then(() => file.sync()).finally(() => file.close());
      await Deno.rename(partial, path);
    } catch (error) {
      await Deno.remove(partial).catch(() => {});
      throw error;
    }
  }
  return bytes;
}
