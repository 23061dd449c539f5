// The codecs inside Arrow and Parquet. None may give more or less than the size that the file declared.
import zlib from "node:zlib";
import { unlz4Block, unlz4Frame, unlz4Hadoop, unsnappy } from "./lz.ts";

type Codec = (input: Uint8Array, size: number) => Uint8Array;

function filling(fill: (input: Uint8Array, output: Uint8Array) => number): Codec {
  return (input, size) => {
    const output = new Uint8Array(size);
    return output.subarray(0, fill(input, output));
  };
}

function native(unpack: (input: Uint8Array, options: { maxOutputLength: number }) => Uint8Array): Codec {
  return (input, size) => unpack(input, { maxOutputLength: size });
}

/** Older runtimes have no zstd. */
async function zstdCodec(): Promise<Codec> {
  if (typeof zlib.zstdDecompressSync === "function") return native(zlib.zstdDecompressSync);
  const { decompressZstd } = await import("./parquet_lib.ts");
  return (input, size) => decompressZstd(input, new Uint8Array(size));
}

const CODECS = new Map<string, Codec>([
  ["UNCOMPRESSED", (input) => input],
  ["SNAPPY", filling(unsnappy)],
  ["LZ4", filling(unlz4Hadoop)],
  ["LZ4_RAW", filling(unlz4Block)],
  ["LZ4_FRAME", filling(unlz4Frame)],
  ["GZIP", native(zlib.gunzipSync)],
  ["BROTLI", native(zlib.brotliDecompressSync)],
  ["ZSTD", await zstdCodec()],
]);

/** The caller bounds `size`. Damage is a plain Error. */
export function decompress(codec: string, input: Uint8Array, size: number): Uint8Array {
  const unpack = CODECS.get(codec);
  if (unpack === undefined) throw new Error(`the codec ${codec} is not supported`);
  const output = size === 0 ? input.subarray(0, 0) : unpack(input, size);
  if (output.length !== size) throw new Error(`a part has ${output.length} bytes, not ${size}`);
  return output;
}
