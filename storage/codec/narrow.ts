// Numbers that lie close together and have at most two decimal places, such as times and prices, in fewer than eight
// bytes: a scale, a width, the lowest scaled number, then each one's distance from that, a plane for each byte.
import { corrupt } from "../errors.ts";
import type { ByteWriter } from "./bytes.ts";

const SCALES = [1, 100];
const HEADER_BYTES = 10;
const WIDTH_MAX = 4;

/** The lowest and highest of the numbers times `scale`, if dividing gives every one back exactly. */
function scaledBounds(numbers: readonly number[], scale: number): [low: number, high: number] | undefined {
  let [low, high] = [Infinity, -Infinity];
  for (let row = 0; row < numbers.length; row++) {
    const scaled = Math.floor(numbers[row] * scale + 0.5);
    if (scaled / scale !== numbers[row] || (scaled === 0 && Object.is(numbers[row], -0))) return undefined;
    if (scaled < low) low = scaled;
    if (scaled > high) high = scaled;
  }
  return Number.isSafeInteger(low) && Number.isSafeInteger(high) ? [low, high] : undefined;
}

/** Writes nothing, and returns false, unless the numbers fit. */
export function writeNarrow(out: ByteWriter, numbers: readonly number[]): boolean {
  const count = numbers.length;
  for (const scale of SCALES) {
    const bounds = scaledBounds(numbers, scale);
    if (!bounds) continue;
    const [low, high] = bounds;
    if (high - low >= 256 ** WIDTH_MAX) return false;
    const width = Math.max(1, (39 - Math.clz32(high - low)) >> 3);
    out.byte(scale).byte(width).float64(low).reserve(count * width);
    const { bytes, length } = out;
    for (let row = 0; row < count; row++) {
      const distance = Math.floor(numbers[row] * scale + 0.5) - low | 0;
      for (let plane = 0; plane < width; plane++) bytes[length + plane * count + row] = distance >>> (plane * 8);
    }
    out.length += count * width;
    return true;
  }
  return false;
}

export function readNarrow(bytes: Uint8Array, count: number): Float64Array {
  const [scale, width] = bytes;
  if (!SCALES.includes(scale) || width < 1 || width > WIDTH_MAX || bytes.length !== HEADER_BYTES + count * width) {
    throw corrupt("a column of numbers has the wrong length");
  }
  const low = new DataView(bytes.buffer, bytes.byteOffset).getFloat64(2, true);
  const numbers = new Float64Array(count);
  for (let row = 0; row < count; row++) {
    let distance = 0;
    for (let plane = 0; plane < width; plane++) distance |= bytes[HEADER_BYTES + plane * count + row] << (plane * 8);
    numbers[row] = (low + (distance >>> 0)) / scale;
  }
  return numbers;
}
