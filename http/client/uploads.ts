// Turns each kind of source into a request's body, without holding it in memory.
import { FreshetError, invalid } from "../../storage/errors.ts";
import type { Format, Source } from "../../storage/formats/source_types.ts";
import { KIB } from "../../storage/limits.ts";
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
/** Text formats cannot always be told by their first bytes, and the server does not see the name. */
const TEXT_EXTENSION = /\.(?:(json)|(ndjson|jsonl)|(csv|tsv))(?:\.gz)?$/i;

function formatOfName(name: string): Format | undefined {
  const [, json, ndjson, csv] = TEXT_EXTENSION.exec(name) ?? [];
  return json ? "json" : ndjson ? "ndjson" : csv ? "csv" : undefined;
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

function fileUpload(path: string | URL, format: Format | undefined): SourceBody {
  const refusal = (why: string, code: "invalid" | "not_found" = "invalid"): FreshetError =>
    new FreshetError(code, `Cannot read ${JSON.stringify(String(path))}: ${why}.`);
  // Asked for by name, so that no bundler for browsers trips over it.
  const files = globalThis.process?.getBuiltinModule?.("node:fs");
  if (files === undefined) throw refusal("this runtime has no files. Pass a Blob or a stream");
  if (path instanceof URL ? path.protocol !== "file:" : /^(https?|s3):\/\//i.test(path)) {
    throw refusal("only local files are opened. Fetch it, and pass the response's body");
  }
  const status = files.statSync(path, { throwIfNoEntry: false });
  if (status === undefined) throw refusal("there is no such file. Check the path", "not_found");
  if (status.isDirectory()) throw refusal("it is a folder. Check the path");
  // In a generator, the file is opened only if it is read, and is then sure to be closed.
  const body: Body = async function* () {
    yield* files.createReadStream(path, { highWaterMark: CHUNK_LENGTH });
  };
  const isFile = status.isFile();
  return bytesUpload(body, format ?? formatOfName(String(path)), isFile, isFile ? status.size : undefined);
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
  if (typeof source === "string" || source instanceof URL) return fileUpload(source, format);
  if (source instanceof Uint8Array) return bytesUpload(source, format, true, source.length);
  if (source instanceof ReadableStream) return bytesUpload(() => chunksOf(source), format, false);
  if (source instanceof Blob) {
    const named = formatOfName((source as File).name ?? "");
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
