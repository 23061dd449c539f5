// V8 lets its heap grow to four times what it holds before it collects, and that can be changed only on the command
// line. So work that moves many MiB asks for a collection between its steps, once the process is large.
import process from "node:process";
import { MIB } from "./limits.ts";

/** A process that is smaller than this is left to V8. */
const RESIDENT_BYTES_MIN = 288 * MIB;
/** A collection takes time in proportion to the live heap, so the garbage that is worth one grows with that. */
const GARBAGE_BYTES_MIN = 48 * MIB;
const GARBAGE_SHARE_MIN = 0.25;
// The same for steady work.
const PRESSED_RESIDENT_BYTES_MIN = 368 * MIB;
const PRESSED_GARBAGE_SHARE_MIN = 1.5;
/** A look takes about 20 microseconds. */
const LOOK_EVERY_MS = 5;

let collect: (() => void) | undefined;
let lookedAt = 0;
let liveBytes = 0;
let liveHeapBytes = 0;

/** The least that steady work has seen in use since the last full collection, which is what empties `witness`. */
let least = { lookedAt: 0, bytes: Infinity, heapBytes: Infinity, witness: new WeakRef({}) };

/** Does nothing where the runtime will not give its collector, as Deno 2.5 will not. */
function findCollector(): () => void {
  try {
    const { setFlagsFromString } = process.getBuiltinModule("node:v8");
    setFlagsFromString("--expose-gc");
    const gc: () => void = process.getBuiltinModule("node:vm").runInNewContext("gc");
    setFlagsFromString("--no-expose-gc");
    return gc;
  } catch {
    return () => {};
  }
}

function collectNow(): void {
  collect ??= findCollector();
  collect();
  const { heapUsed, external } = Deno.memoryUsage();
  liveBytes = heapUsed + external;
  liveHeapBytes = heapUsed;
}

/** For a caller that is about to allocate that much, and may have just let go of as much. */
export function collectBefore(bytes: number): void {
  if (bytes >= GARBAGE_BYTES_MIN && Deno.memoryUsage().rss + bytes > RESIDENT_BYTES_MIN) collectNow();
}

/** Nothing that can be observed depends on it, but for time and memory. */
export function collectIfWorthwhile(): void {
  if (performance.now() - lookedAt < LOOK_EVERY_MS) return;
  const { rss, heapUsed, external } = Deno.memoryUsage();
  const usedBytes = heapUsed + external;
  liveBytes = Math.min(liveBytes, usedBytes);
  if (
    rss > RESIDENT_BYTES_MIN && usedBytes - liveBytes > Math.max(GARBAGE_BYTES_MIN, liveHeapBytes * GARBAGE_SHARE_MIN)
  ) {
    collectNow();
  }
  lookedAt = performance.now();
}

/**
 * The same for flushes and merges. They go on for ever, and must not pay to go over an application's own heap
 * again and again. So it waits longer, and takes whatever outlived a collection of V8's own to be live.
 */
export function collectIfPressed(): void {
  if (performance.now() - least.lookedAt < LOOK_EVERY_MS) return;
  const { rss, heapUsed, external } = Deno.memoryUsage();
  const usedBytes = heapUsed + external;
  if (!least.witness.deref()) least = { lookedAt: 0, bytes: usedBytes, heapBytes: heapUsed, witness: new WeakRef({}) };
  least.bytes = Math.min(least.bytes, usedBytes);
  least.heapBytes = Math.min(least.heapBytes, heapUsed);
  const worthwhileBytes = Math.max(GARBAGE_BYTES_MIN, least.heapBytes * PRESSED_GARBAGE_SHARE_MIN);
  if (rss > PRESSED_RESIDENT_BYTES_MIN && usedBytes - least.bytes > worthwhileBytes) {
    collectNow();
    // Having just been looked at, the witness outlives this collection, and would not show it.
    least = { ...least, bytes: liveBytes, heapBytes: liveHeapBytes };
  }
  least.lookedAt = performance.now();
}
