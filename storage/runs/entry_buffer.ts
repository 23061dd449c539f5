// The write buffer of an index. Nothing looks an entry up by its key, so it is only a list: the pairs lie end to end as
// bytes, outside the script heap, and of two with one key the later wins when they are read.
import type { ByteString } from "../byte_string.ts";
import { ByteWriter, Scratch } from "../codec/bytes.ts";
import type { KeyRange } from "../codec/sort_keys.ts";
import type { Pairs } from "./block.ts";
import { areSameBytes, compareBytes } from "./block_bytes.ts";
import { type BufferKeys, growingSlices, keyNumbers, KeyOrder } from "./key_order.ts";
import { sortInPacedSteps } from "./key_sort.ts";
import type { RunCopier } from "./run_copier.ts";

/** An entry's places are where its key starts and where its value does. It ends where the next starts. */
const PLACES = 2;
const STRIDE_MAX = 32;
const SPARE_FACTOR = 1.25;

const scratch = new Scratch();

/** A buffer's entries at one moment. Those that come later lie past them, or in other memory. */
export class Entries implements BufferKeys {
  readonly stride = PLACES;

  constructor(
    private readonly bytes: Uint8Array,
    private readonly places: Int32Array,
    readonly count: number,
    private readonly order: KeyOrder,
  ) {}

  word(entry: number, depth: number): number {
    const { bytes, places } = this;
    const end = places[entry + 1];
    let at = places[entry] + depth;
    if (at + 4 <= end) return (bytes[at] << 24 | bytes[at + 1] << 16 | bytes[at + 2] << 8 | bytes[at + 3]) >>> 0;
    let word = 0;
    for (const last = at + 4; at < last; at++) word = word << 8 | (at < end ? bytes[at] : 0);
    return word >>> 0;
  }

  /** Of two with one key, the earlier comes first. */
  isBefore(entry: number, other: number): boolean {
    return (this.#compare(entry, other) || entry - other) < 0;
  }

  isBelow(entry: number, bound: ByteString): boolean {
    const { bytes, places } = this;
    const length = places[entry + 1] - places[entry];
    for (let at = 0; at < length && at < bound.length; at++) {
      const difference = bytes[places[entry] + at] - bound.charCodeAt(at);
      if (difference !== 0) return difference < 0;
    }
    return length < bound.length;
  }

  countIn(range: KeyRange): number {
    return this.order.within(this, this.count, range).length;
  }

  /** The pairs within a range, a slice at a time. With `reverse` the last slice comes first; each still rises. */
  *pairs(range: KeyRange, reverse = false): Generator<Pairs> {
    const order = this.order.within(this, this.count, range);
    for (const [start, end] of growingSlices(order.length, reverse)) {
      yield this.#pairsOf(order.subarray(start, end).filter((_, nth) => this.#isLatest(order, start + nth)));
    }
  }

  /** Gives all its pairs to a run, in short steps. */
  async copyTo(copier: RunCopier): Promise<void> {
    const order = keyNumbers(this, 0, this.count);
    for (const _step of sortInPacedSteps(order, this)) await copier.endStep();
    for (let nth = 0; nth < order.length; await copier.endStep()) nth = this.#copyStep(order, nth, copier);
  }

  /** Returns how far it has come. */
  #copyStep(order: Int32Array, first: number, copier: RunCopier): number {
    const { bytes, places } = this;
    let nth = first;
    for (; nth < order.length && !copier.hasDoneStep; nth++) {
      const entry = order[nth];
      if (this.#isLatest(order, nth)) copier.add(bytes, places[entry], places[entry + 1], places[entry + PLACES]);
    }
    return nth;
  }

  #compare(entry: number, other: number): number {
    const { bytes, places } = this;
    return compareBytes(bytes, places[entry], places[entry + 1], bytes, places[other], places[other + 1]);
  }

  #isLatest(order: Int32Array, nth: number): boolean {
    if (nth + 1 === order.length) return true;
    const { bytes, places } = this;
    const entry = order[nth];
    const next = order[nth + 1];
    return !areSameBytes(bytes, places[entry], places[entry + 1], bytes, places[next], places[next + 1]);
  }

  /** They are slices of one string, which is cheaper than a string each. */
  #pairsOf(order: Int32Array): Pairs {
    const { bytes, places } = this;
    const out = scratch.take();
    for (const entry of order) out.raw(bytes.subarray(places[entry], places[entry + PLACES]));
    const text = out.toByteString();
    const pairs: Pairs = { keys: [], values: [] };
    let at = 0;
    for (const entry of order) {
      const valueAt = at + places[entry + 1] - places[entry];
      pairs.keys.push(text.substring(at, valueAt));
      at += places[entry + PLACES] - places[entry];
      pairs.values.push(text.substring(valueAt, at));
    }
    return pairs;
  }
}

export class EntryBuffer {
  /** Write an entry's key here, and then call `endEntry`. */
  out: ByteWriter = new ByteWriter();
  count = 0;
  #places = new Int32Array(8 * PLACES);
  #order = KeyOrder.NONE;
  /** How many entries it had at its last flush. */
  #likelyCount = 0;

  /** Room that it has not written to takes none. */
  get memoryBytes(): number {
    return this.out.length + this.count * PLACES * Int32Array.BYTES_PER_ELEMENT + this.#order.memoryBytes;
  }

  endEntry(value: ByteString): void {
    const entry = this.count * PLACES;
    if (entry + PLACES >= this.#places.length) this.#grow();
    this.#places[entry + 1] = this.out.length;
    this.#places[entry + PLACES] = this.out.chars(value).length;
    this.count++;
  }

  /** It takes long strides to the size that it had before, since each step leaves its memory as garbage. */
  #grow(): void {
    const { count, out } = this;
    const likelyCount = Math.ceil(this.#likelyCount * SPARE_FACTOR);
    const room = Math.max(2 * (count + 1), Math.min(STRIDE_MAX * count, likelyCount));
    const grown = new Int32Array((room + 1) * PLACES);
    grown.set(this.#places);
    this.#places = grown;
    out.reserve(Math.ceil(out.length * (room / (count + 1) - 1)));
  }

  /** Lets go of its first so many entries. */
  drop(dropped: number): void {
    const start = this.#places[dropped * PLACES];
    const kept = this.#places.subarray(dropped * PLACES, this.count * PLACES + 1);
    this.out = new ByteWriter().raw(this.out.view(start));
    this.#places = new Int32Array(kept.length + 8 * PLACES);
    this.#places.set(kept.map((place) => place - start));
    this.#likelyCount = this.count;
    this.count -= dropped;
    this.#order = KeyOrder.NONE;
  }

  /** Unless it `willList` pairs, nothing is sorted for it. */
  snapshot(willList: boolean): Entries {
    if (willList) this.#order = this.#order.upTo(this.snapshot(false), this.count);
    return new Entries(this.out.view(), this.#places, this.count, this.#order);
  }
}
