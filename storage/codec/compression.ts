// zstd where the runtime has it. An older runtime writes deflate, and reads zstd in script.
import zlib from "node:zlib";
import { Decompress as ZstdDecoderInScript, decompress as inflateZstdInScript } from "npm:fzstd@0.1.1";
import { corrupt } from "../errors.ts";

export { inflateZstdInScript, ZstdDecoderInScript };

export const STORED = 0;
const ZSTD = 1;
const DEFLATE = 2;

/** Deno 2.5 has the function, but it throws. */
function probeZstd(): boolean {
  try {
    return zlib.zstdCompressSync(new Uint8Array(1)).length > 0;
  } catch {
    return false;
  }
}

export const hasZstd: boolean = probeZstd();
/** The method that `compress` uses. */
export const COMPRESSED: number = hasZstd ? ZSTD : DEFLATE;

export function compress(bytes: Uint8Array): Uint8Array {
  if (!hasZstd) return zlib.deflateRawSync(bytes, { level: 1 });
  return zlib.zstdCompressSync(bytes, {
    params: { [zlib.constants.ZSTD_c_compressionLevel]: 1 },
    chunkSize: bytes.length + 64,
  });
}

export function decompress(method: number, bytes: Uint8Array, length: number): Uint8Array {
  let plain: Uint8Array | undefined;
  try {
    const bounds = { chunkSize: length + 64, maxOutputLength: length + 64 };
    if (method === STORED) plain = bytes;
    else if (method === DEFLATE) plain = zlib.inflateRawSync(bytes, bounds);
    else if (method === ZSTD) plain = hasZstd ? zlib.zstdDecompressSync(bytes, bounds) : inflateZstdInScript(bytes);
  } catch {
    // Reported below, with the truncation that zlib passes over in silence.
  }
  if (plain?.length !== length) throw corrupt("compressed bytes do not expand to their length");
  return plain;
}

/** Compression that saves less than a fifth costs more time than KV saves. */
const WORTHWHILE_RATIO = 0.8;
const SKIPS_BETWEEN_PROBES = 16;

/** Compressed size over plain size. It errs high: one bad batch raises it, and only many good ones lower it. */
export class CompressionEstimate {
  #skipped = 0;

  constructor(public ratio: number) {}

  observe(ratio: number): void {
    this.ratio = ratio > this.ratio ? ratio : this.ratio + (ratio - this.ratio) / 8;
  }

  /** Whether to compress the next batch. Data that did not compress is tried again now and then. */
  worthTrying(): boolean {
    return this.ratio < WORTHWHILE_RATIO || ++this.#skipped % SKIPS_BETWEEN_PROBES === 0;
  }
}
