// Turns each kind of source into a request's body, without holding it in memory.
import { FreshetError, invalid } from "../../storage/errors.ts";
import { formatOfName } from "../../storage/formats/extensions.ts";
import { type FileList, isFileList } from "../../storage/formats/files/file_list.ts";
import type { Format, Source } from "../../storage/formats/source_types.ts";
import { KIB } from "../../storage/limits.ts";
import { BUNDLE_TYPE, BYTES_TYPE, MEDIA_TYPES } from "../wire/media_types.ts";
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

async function filesUpload(files: FileList, format: Format | undefined): Promise<SourceBody> {
  const { bundleOf } = await import("./file_bodies.ts");
  const { body, length } = await bundleOf(files, format);
  const upload = bytesUpload(body, format, length !== undefined, length);
  // A server that cannot read a bundle then refuses it by its type, and does not take it for text.
  const type = `${BUNDLE_TYPE}; of="${upload.headers["content-type"]}"`;
  return { ...upload, headers: { ...upload.headers, "content-type": type } };
}

async function pathUpload(path: string | URL, format: Format | undefined): Promise<SourceBody> {
  const { fileBodyOf } = await import("./file_bodies.ts");
  const file = await fileBodyOf(path);
  if (file === undefined) return await filesUpload([path], format);
  return bytesUpload(file.body, format ?? textFormatOf(String(path)), file.length !== undefined, file.length);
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
