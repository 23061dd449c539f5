// Turns each kind of source into a request's body, without holding it in memory.
import { FreshetError, invalid } from "../../storage/errors.ts";
import { BUNDLE_MAGIC, FRAME, frameHeader } from "../../storage/formats/files/bundle_frames.ts";
import { formatOfName } from "../../storage/formats/files/choose.ts";
import {
  type FileList,
  type FileSource,
  isFileList,
  type ListedFile,
  listFiles,
  statusOf,
} from "../../storage/formats/files/list.ts";
import type { Format, Remark, Source } from "../../storage/formats/source_types.ts";
import { KIB, MIB } from "../../storage/limits.ts";
import { BYTES_TYPE, MEDIA_TYPES } from "../wire/media_types.ts";
import { chunksOf } from "../wire/streams.ts";
import { toTypedJson } from "../wire/typed_json.ts";
import { arrowBytes, isArrow, plainRow } from "./rows.ts";
import type { Body } from "./transport.ts";

interface SourceBody {
  body: Body;
  headers: Record<string, string>;
  /** Whether the body is lines of typed JSON. */
  typed: boolean;
  /** Whether the source can be read a second time. */
  replayable: boolean;
}

const CHUNK_LENGTH = 256 * KIB;
const FRAME_BYTES_MAX = 1024 * MIB;

/** Text formats cannot always be told by their first bytes, and the server does not see the name. */
function textFormatOf(name: string): Format | undefined {
  const format = formatOfName(name);
  return format === "json" || format === "ndjson" || format === "csv" ? format : undefined;
}

function bytesUpload(body: Body, format: Format | undefined, replayable: boolean, length?: number): SourceBody {
  if (format !== undefined && !Object.hasOwn(MEDIA_TYPES, format)) {
    const mend = `Use one of ${Object.keys(MEDIA_TYPES).join(", ")}.`;
    throw new FreshetError("unsupported_format", `Cannot read the format ${JSON.stringify(format)}. ${mend}`);
  }
  const headers = {
    "content-type": format === undefined ? BYTES_TYPE : MEDIA_TYPES[format],
    ...length !== undefined && { "x-upload-length": String(length) },
  };
  return { body, headers, typed: false, replayable };
}

/** In a generator, the file is opened only if it is read, and is then sure to be closed. */
async function* blocksOf(file: FileSource): AsyncGenerator<Uint8Array> {
  if (file instanceof Blob) yield* chunksOf(file.stream());
  else yield* process.getBuiltinModule("node:fs").createReadStream(file, { highWaterMark: CHUNK_LENGTH });
}

async function pathUpload(path: string | URL, format: Format | undefined): Promise<SourceBody> {
  const status = await statusOf(path);
  if (status.isDirectory()) return await filesUpload([path], format);
  const size = status.isFile() ? status.size : undefined;
  return bytesUpload(() => blocksOf(path), format ?? textFormatOf(String(path)), size !== undefined, size);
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
async function filesUpload(sources: FileList, format: Format | undefined): Promise<SourceBody> {
  const start = [new TextEncoder().encode(BUNDLE_MAGIC)];
  const onRemark = (remark: Remark): void => void start.push(...noteFrame(FRAME.remark, remark));
  const files = await listFiles(sources, { format, onRemark });
  const noteOf = ({ name, partitions }: ListedFile): Uint8Array<ArrayBuffer>[] =>
    noteFrame(FRAME.file, { name, partitions });
  const end = frameHeader(FRAME.end, 0);
  if (files.every(({ path }) => path instanceof Blob)) {
    const parts = files.flatMap((file) => [...noteOf(file), ...dataFrames(file.path as Blob)]);
    const blob = new Blob([...start, ...parts, end]);
    return bytesUpload(blob, format, true, blob.size);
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
  return bytesUpload(body, format, !hasPipe, length);
}

/** A line is one row, or the bytes of an Arrow stream. */
async function* typedLines(items: Iterable<object> | AsyncIterable<object>): AsyncGenerator<string> {
  let text = "";
  for await (const item of items) {
    for (const row of Array.isArray(item) ? item : [item]) {
      text += `${toTypedJson(isArrow(row) ? await arrowBytes(row) : plainRow(row))}\n`;
      if (text.length < CHUNK_LENGTH) continue;
      yield text;
      text = "";
    }
  }
  if (text !== "") yield text;
}

export async function uploadOf(source: Source, format?: Format): Promise<SourceBody> {
  if (typeof source === "string" || source instanceof URL) return await pathUpload(source, format);
  if (isFileList(source)) return await filesUpload(source, format);
  if (source instanceof Uint8Array) return bytesUpload(source, format, true, source.length);
  if (source instanceof ReadableStream) return bytesUpload(() => chunksOf(source), format, false);
  if (source instanceof Blob) {
    const named = textFormatOf((source as File).name ?? "");
    // A browser sends a Blob from its disk, but a stream only over HTTP/2.
    return bytesUpload(source, format ?? named, true, source.size);
  }
  if (isArrow(source)) return uploadOf(await arrowBytes(source), "arrow");
  if (typeof source !== "object" || source === null || !(Symbol.iterator in source || Symbol.asyncIterator in source)) {
    throw invalid(
      "Cannot read that source. Pass a path, bytes, a Blob, a stream, an Arrow table or an iterable of rows.",
    );
  }
  const headers = { "content-type": MEDIA_TYPES.ndjson };
  return { body: () => typedLines(source), headers, typed: true, replayable: Array.isArray(source) };
}
