// A lookup spends most of its time waiting for memory, one place after another. A short loop that only reads the places
// of a whole batch lets the processor wait for many at once, and the real work then finds them at hand.

const kept = new Int32Array(1);

/** Takes what such a loop has read, so that the compiler does not drop the loop. */
export function keepRead(read: number): void {
  kept[0] = read;
}
