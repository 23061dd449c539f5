// The codecs inside Arrow and Parquet. None may give more or less than the size that the file declared.
import zlib from "node:zlib";
import { hasZstd, inflateZstdInScript } from "../codec/compression.ts";
import { FreshetError } from "../errors.ts";
import { viewOf } from "./input.ts";
import { unlz4Block, unlz4Frame, unlz4Hadoop, unsnappy } from "./lz.ts";

type Codec = (input: Uint8Array, size: number) => Uint8Array;

function filling(fill: (input: Uint8Array, output: Uint8Array) => number): Codec {
  return (input, size) => {
    const output = new Uint8Array(size);
    return output.subarray(0, fill(input, output));
  };
}

type SizeBounds = { maxOutputLength: number; chunkSize: number };

/** With one chunk for all of it, the output is not held twice to be joined. */
function native(unpack: (input: Uint8Array, options: SizeBounds) => Uint8Array): Codec {
  return (input, size) => unpack(input, { maxOutputLength: size, chunkSize: size + 64 });
}

const ZSTD_MAGIC = 0xfd2fb528;

/** Checks by the block headers that the input is one frame. The decoder in script bounds only one. */
function soleZstdFrame(input: Uint8Array): Uint8Array {
  const view = viewOf(input);
  if (view.getUint32(0, true) !== ZSTD_MAGIC) throw new Error("a part is not zstd");
  const flags = view.getUint8(4);
  const isOneSegment = flags >> 5 & 1;
  let at = 6 - isOneSegment + [0, 1, 2, 4][flags & 3] + [isOneSegment, 2, 4, 8][flags >> 6];
  for (let header = 0; (header & 1) === 0;) {
    header = view.getUint16(at, true) | view.getUint8(at + 2) << 16;
    const isOneByteRepeated = (header >> 1 & 3) === 1;
    at += 3 + (isOneByteRepeated ? 1 : header >> 3);
  }
  if (at + (flags & 4) !== input.length) throw new Error("a part is not one whole zstd frame");
  return input;
}

const zstdInScript: Codec = (input, size) => inflateZstdInScript(soleZstdFrame(input), new Uint8Array(size));

const CODECS = new Map<string, Codec>([
  ["UNCOMPRESSED", (input) => input],
  ["SNAPPY", filling(unsnappy)],
  ["LZ4", filling(unlz4Hadoop)],
  ["LZ4_RAW", filling(unlz4Block)],
  ["LZ4_FRAME", filling(unlz4Frame)],
  ["GZIP", native(zlib.gunzipSync)],
  ["BROTLI", native(zlib.brotliDecompressSync)],
  ["ZSTD", hasZstd ? native(zlib.zstdDecompressSync) : zstdInScript],
]);

/** The caller bounds `size`. Damage is a plain Error. */
export function decompress(codec: string, input: Uint8Array, size: number): Uint8Array {
  const unpack = CODECS.get(codec);
  if (unpack === undefined) {
    throw new FreshetError("unsupported_format", `Cannot unpack the codec ${codec}. Write the file with zstd or LZ4.`);
  }
  const output = size === 0 ? input.subarray(0, 0) : unpack(input, size);
  if (output.length !== size) throw new Error(`a part has ${output.length} bytes, not ${size}`);
  return output;
}
