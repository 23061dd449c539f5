// A merge holds a block of every run, and a block with a large row holds up to 4 MiB. So a scan of many buckets merges
// stand-ins that say where such rows lie, and reads each row only when its turn has come.
import type { ByteString } from "../byte_string.ts";
import { type Blobs, CHUNK_BYTES_MAX, type Extent } from "../kv/blobs.ts";
import { asBlock, decodeBlock, type Pairs } from "./block.ts";
import type { PairSource } from "./merge.ts";

/** A number that ends in a zero byte, which no stored value starts with. It passes for a row. */
const STAND_IN = "\x80\x00";

/** A block of over 32 KiB is one pair, and its value is a row. */
export function isOneLargeRow({ count }: Extent): boolean {
  return count > 3;
}

export function standIn(blob: string, { first, count }: Extent): ByteString {
  return `${STAND_IN}${first} ${count} ${blob}`;
}

function placeOf(value: ByteString): readonly [blob: string, extent: Extent] | undefined {
  if (value.charCodeAt(0) !== 0x80 || value.charCodeAt(1) !== 0) return undefined;
  const [first, count, blob] = value.slice(STAND_IN.length).split(" ");
  return [blob, { first: Number(first), count: Number(count) }];
}

/**
 * The pairs with rows in place of their stand-ins. Each slice ends with the pair that passes `bytesMax`, at `pairBytes` a
 * pair besides its value.
 */
export async function* inSlices(
  blobs: Pick<Blobs, "readExtents">,
  source: PairSource,
  pairBytes: number,
  bytesMax: number,
): AsyncGenerator<Pairs> {
  for await (const { keys, values } of source) {
    for (let start = 0, end = 0; start < keys.length; start = end) {
      const places = new Map<number, readonly [string, Extent]>();
      for (let bytes = 0; end < keys.length && bytes < bytesMax; end++) {
        const place = placeOf(values[end]);
        if (place) places.set(end - start, place);
        bytes += pairBytes + (place ? place[1].count * CHUNK_BYTES_MAX : values[end].length);
      }
      const slice = { keys: keys.slice(start, end), values: values.slice(start, end) };
      if (places.size > 0) {
        const loaded: Pairs = { keys: [], values: [] };
        for (const block of await blobs.readExtents([...places.values()])) decodeBlock(asBlock(block), loaded);
        for (const [nth, at] of [...places.keys()].entries()) slice.values[at] = loaded.values[nth];
      }
      yield slice;
    }
  }
}
