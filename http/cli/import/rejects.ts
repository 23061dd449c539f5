// The file of the rows that an import rejects.
import type { Rejection } from "../../../storage/formats/source_types.ts";
import { linesOf } from "../../wire/lines.ts";
import { checkDistinct, openFile, readStream } from "../files.ts";
import { jsonText, writeAll } from "../terminal.ts";
import type { ImportFile } from "./inputs.ts";

/** How a line begins: with the import's key, as JSON, and the row. */
const LINE_START = /^\{"import":("(?:[^"\\]|\\.)*"),"row":(\d+)/;

/** JSON lines. It is added to, and a row that an earlier attempt at an import put there is not repeated. */
export class RejectsFile implements Disposable {
  /** `earlier` has the rows that are there, by their import's key as JSON. */
  private constructor(private readonly file: Deno.FsFile, private readonly earlier: ReadonlyMap<string, Set<number>>) {}

  static async open(path: string, inputs: readonly ImportFile[]): Promise<RejectsFile> {
    for (const input of inputs) await checkDistinct(path, input.path);
    const file = await openFile(path, { append: true, create: true });
    const earlier = new Map(inputs.map(({ idempotencyKey }) => [JSON.stringify(idempotencyKey), new Set<number>()]));
    if ((await file.stat()).isFile) {
      for await (const lines of linesOf(await readStream(path))) {
        for (const line of lines) {
          const [, key, row] = LINE_START.exec(line) ?? [];
          earlier.get(key)?.add(Number(row));
        }
      }
    }
    return new RejectsFile(file, earlier);
  }

  async add({ idempotencyKey }: ImportFile, { row, file, line, data, error }: Rejection): Promise<void> {
    if (this.earlier.get(JSON.stringify(idempotencyKey))!.has(row)) return;
    const entry = { import: idempotencyKey, row, file, line, column: error.details.column, error: error.message, data };
    await writeAll(this.file, new TextEncoder().encode(`${jsonText(entry)}\n`));
  }

  [Symbol.dispose](): void {
    this.file.close();
  }
}
