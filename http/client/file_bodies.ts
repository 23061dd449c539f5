// The bodies of uploads that are paths, folders or several files. It loads only when there is one.
import { BUNDLE_MAGIC, FRAME, frameHeader } from "../../storage/formats/files/bundle_frames.ts";
import type { FileList, FileSource, ListedFile } from "../../storage/formats/files/file_list.ts";
import { listFiles, statusOf } from "../../storage/formats/files/list.ts";
import type { Format, Remark } from "../../storage/formats/source_types.ts";
import { KIB, MIB } from "../../storage/limits.ts";
import { chunksOf } from "../wire/streams.ts";
import type { Body } from "./transport.ts";

const BLOCK_BYTES = 256 * KIB;
const FRAME_BYTES_MAX = 1024 * MIB;

interface FileBody {
  readonly body: Body;
  /** Undefined if it comes from a pipe, which cannot be read again. */
  readonly length: number | undefined;
}

/** In a generator, the file is opened only if it is read, and is then sure to be closed. */
async function* blocksOf(file: FileSource): AsyncGenerator<Uint8Array> {
  if (file instanceof Blob) yield* chunksOf(file.stream());
  else yield* process.getBuiltinModule("node:fs").createReadStream(file, { highWaterMark: BLOCK_BYTES });
}

/** Undefined for a folder. */
export async function fileBodyOf(path: string | URL): Promise<FileBody | undefined> {
  const status = await statusOf(path);
  if (status.isDirectory()) return undefined;
  return { body: () => blocksOf(path), length: status.isFile() ? status.size : undefined };
}

function noteFrame(kind: number, note: object): Uint8Array<ArrayBuffer>[] {
  const bytes = new TextEncoder().encode(JSON.stringify(note));
  return [frameHeader(kind, bytes.length), bytes];
}

function* dataFrames(blob: Blob): Generator<Uint8Array<ArrayBuffer> | Blob> {
  for (let at = 0; at < blob.size; at += FRAME_BYTES_MAX) {
    const slice = blob.slice(at, at + FRAME_BYTES_MAX);
    yield frameHeader(FRAME.data, slice.size);
    yield slice;
  }
}

/** Several files, as one bundle. */
export async function bundleOf(sources: FileList, format: Format | undefined): Promise<FileBody> {
  const start = [new TextEncoder().encode(BUNDLE_MAGIC)];
  const onRemark = (remark: Remark): void => void start.push(...noteFrame(FRAME.remark, remark));
  const files = await listFiles(sources, { format, onRemark });
  const noteOf = ({ name, partitions }: ListedFile): Uint8Array<ArrayBuffer>[] =>
    noteFrame(FRAME.file, { name, partitions });
  const end = frameHeader(FRAME.end, 0);
  if (files.every(({ path }) => path instanceof Blob)) {
    const parts = files.flatMap((file) => [...noteOf(file), ...dataFrames(file.path as Blob)]);
    const blob = new Blob([...start, ...parts, end]);
    return { body: blob, length: blob.size };
  }
  const body: Body = async function* () {
    yield* start;
    for (const file of files) {
      yield* noteOf(file);
      for await (const block of blocksOf(file.path)) yield* [frameHeader(FRAME.data, block.length), block];
    }
    yield end;
  };
  const hasPipe = files.some(({ size }) => size === undefined);
  // The length serves only the progress, so the frames are left out of it.
  const length = hasPipe ? undefined : files.reduce((sum, { size }) => sum + size!, 0);
  return { body, length };
}
