// A merge sort that works in steps, so that sorting many groups does not hold up the event loop.

type Comparator = (a: number, b: number) => number;

/** Items sorted or merged in one step. */
const STEP_ITEMS = 4096;

function* merge(left: Int32Array, right: Int32Array, compare: Comparator, limit: number): Generator<void, Int32Array> {
  const merged = new Int32Array(Math.min(limit, left.length + right.length));
  let leftAt = 0;
  let rightAt = 0;
  for (let index = 0; index < merged.length; index++) {
    const takesLeft = rightAt === right.length || (leftAt < left.length && compare(left[leftAt], right[rightAt]) <= 0);
    merged[index] = takesLeft ? left[leftAt++] : right[rightAt++];
    if (index % STEP_ITEMS === 0) yield;
  }
  return merged;
}

/** Returns the first `limit` of `items` in order, and yields after each step. */
export function* firstInOrder(items: Int32Array, compare: Comparator, limit: number): Generator<void, Int32Array> {
  if (items.length <= STEP_ITEMS) {
    yield;
    return items.toSorted(compare).subarray(0, Math.min(limit, items.length));
  }
  const middle = items.length >> 1;
  const left = yield* firstInOrder(items.subarray(0, middle), compare, limit);
  const right = yield* firstInOrder(items.subarray(middle), compare, limit);
  return yield* merge(left, right, compare, limit);
}
