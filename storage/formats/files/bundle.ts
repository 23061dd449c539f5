// How the client sends several files as one body, which the server reads as it arrives. After the magic come frames:
// a byte for the kind, a length of four bytes, and that many bytes. Each file is a FILE frame and its DATA frames.
import { type FreshetError, invalid } from "../../errors.ts";
import { KIB } from "../../limits.ts";
import { z } from "../../schema/zod.ts";
import type { UnpackBudget } from "../chunks.ts";
import { type InputReader, viewOf } from "../input.ts";
import type { ReaderOptions } from "../source_types.ts";
import { BUNDLE_MAGIC, FRAME, FRAME_HEADER_BYTES } from "./bundle_frames.ts";
import { FILE_COST_BYTES, FILES_MAX, tooManyFiles } from "./choose.ts";

const NOTE_BYTES_MAX = 64 * KIB;
const BLOCK_BYTES = 256 * KIB;
const DATA_FRAME_COST_BYTES = KIB;
/** Each file, and a remark on the folder of each. */
const NOTES_MAX = 2 * FILES_MAX;

const fileShape = z.object({ name: z.string(), partitions: z.array(z.string()) });
const remarkShape = z.object({ option: z.string().max(64), message: z.string() });

interface BundledFile {
  readonly name: string;
  readonly partitions: readonly string[];
  readonly blocks: AsyncIterator<Uint8Array>;
}

function damagedBundle(): FreshetError {
  return invalid("Cannot read the files: they are damaged or cut short. Send them again.");
}

async function take(reader: InputReader, length: number): Promise<Uint8Array> {
  const bytes = await reader.read(length);
  if (bytes.length < length) throw damagedBundle();
  return bytes;
}

async function takeHeader(reader: InputReader): Promise<{ kind: number; length: number }> {
  const header = await take(reader, FRAME_HEADER_BYTES);
  return { kind: header[0], length: viewOf(header).getUint32(1, true) };
}

async function takeNote<T>(reader: InputReader, length: number, shape: z.ZodType<T>): Promise<T> {
  if (length > NOTE_BYTES_MAX) throw damagedBundle();
  const text = new TextDecoder().decode(await take(reader, length));
  try {
    return shape.parse(JSON.parse(text));
  } catch {
    throw damagedBundle();
  }
}

async function* dataOf(reader: InputReader, budget: UnpackBudget): AsyncGenerator<Uint8Array> {
  // At the end of the body there is no kind, and taking the header fails: the file may have been longer.
  while (((await reader.peek(1))[0] ?? FRAME.data) === FRAME.data) {
    budget.spend(DATA_FRAME_COST_BYTES);
    for (let left = (await takeHeader(reader)).length; left > 0; left -= BLOCK_BYTES) {
      yield await take(reader, Math.min(left, BLOCK_BYTES));
    }
  }
}

/** A file's blocks can be read until the next file is asked for. */
export async function* bundledFiles(
  reader: InputReader,
  budget: UnpackBudget,
  { onRemark }: ReaderOptions,
): AsyncGenerator<BundledFile> {
  await take(reader, BUNDLE_MAGIC.length);
  for (let notes = 0;; notes++) {
    const { kind, length } = await takeHeader(reader);
    if (kind === FRAME.end) return;
    if (notes >= NOTES_MAX) throw tooManyFiles();
    budget.spend(FILE_COST_BYTES);
    if (kind === FRAME.remark) {
      const remark = await takeNote(reader, length, remarkShape);
      onRemark?.(remark);
    } else if (kind === FRAME.file) {
      const file = await takeNote(reader, length, fileShape);
      const data = dataOf(reader, budget);
      // With no `return`, so that what a reader leaves of a file can still be passed over.
      yield { ...file, blocks: { next: () => data.next() } };
      while (!(await data.next()).done);
    } else throw damagedBundle();
  }
}
