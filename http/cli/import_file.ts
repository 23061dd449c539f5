// The files of an import: its input, which is read more than once, and the rows that it rejects.
import { createHash } from "node:crypto";
import type { Rejection } from "../../storage/formats/source_types.ts";
import { linesOf } from "../wire/lines.ts";
import { checkDistinct, openFile, readStream } from "./files.ts";
import { jsonText, writeAll } from "./terminal.ts";

interface ImportFile {
  readonly path: string;
  /** Of the content, so a file is known again under another name or time. */
  readonly hash: string;
}

/** A pipe is first copied to a temporary file, which goes when the process exits. */
export async function openImportFile(name: string, signal: AbortSignal): Promise<ImportFile> {
  const stream = await readStream(name);
  const copied = name === "-" || !(await Deno.stat(name)).isFile;
  const path = copied ? await Deno.makeTempFile({ prefix: "freshet-" }) : name;
  if (copied) addEventListener("unload", () => Deno.removeSync(path));
  using copy = copied ? await Deno.open(path, { write: true }) : null;
  const hash = createHash("sha256");
  const write = (chunk: Uint8Array): Promise<void> | undefined => {
    hash.update(chunk);
    return copy ? writeAll(copy, chunk) : undefined;
  };
  await stream.pipeTo(new WritableStream({ write }), { signal, preventCancel: true });
  return { path, hash: hash.digest("hex").slice(0, 32) };
}

/** Rejected rows as JSON lines. It is added to, and a row that an earlier attempt at this import put there is not repeated. */
export class RejectsFile implements Disposable {
  private constructor(
    private readonly file: Deno.FsFile,
    private readonly key: string,
    private readonly earlier: ReadonlySet<number>,
  ) {}

  static async open(path: string, input: string, key: string): Promise<RejectsFile> {
    await checkDistinct(path, input);
    const file = await openFile(path, { append: true, create: true });
    const earlier = new Set<number>();
    const start = `{"import":${JSON.stringify(key)},"row":`;
    if ((await file.stat()).isFile) {
      for await (const lines of linesOf(await readStream(path))) {
        for (const line of lines) if (line.startsWith(start)) earlier.add(parseInt(line.slice(start.length)));
      }
    }
    return new RejectsFile(file, key, earlier);
  }

  readonly add = async ({ row, line, data, error }: Rejection): Promise<void> => {
    if (this.earlier.has(row)) return;
    const entry = { import: this.key, row, line, column: error.details.column, error: error.message, data };
    await writeAll(this.file, new TextEncoder().encode(`${jsonText(entry)}\n`));
  };

  [Symbol.dispose](): void {
    this.file.close();
  }
}
