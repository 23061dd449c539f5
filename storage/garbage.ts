// V8 lets its heap grow to four times what it holds before it collects, and that can be changed only on the command
// line. So work that moves many MiB asks for a collection between its steps, once the process is large.
import process from "node:process";
import { MIB } from "./limits.ts";

/** When a collection is asked for. */
interface CollectionRule {
  /** A process that is smaller than this is left to V8. */
  readonly residentBytes: number;
  /** A collection takes time in proportion to the live heap, so the garbage that is worth one grows with that. */
  readonly garbageShare: number;
}

const IN_BURSTS: CollectionRule = { residentBytes: 288 * MIB, garbageShare: 0.25 };
const IN_STEADY_WORK: CollectionRule = { residentBytes: 368 * MIB, garbageShare: 1.5 };
const GARBAGE_BYTES_MIN = 48 * MIB;
/** A look takes about 20 microseconds. */
const LOOK_EVERY_MS = 5;

let collect: (() => void) | undefined;
let lookedAt = 0;
// The least that has been in use since the last full collection, whoever started it.
let liveBytes = Infinity;
let liveHeapBytes = Infinity;
/** Only a full collection empties it. */
let witness = new WeakRef({});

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
  if (bytes >= GARBAGE_BYTES_MIN && Deno.memoryUsage().rss + bytes > IN_BURSTS.residentBytes) collectNow();
}

function collectBy({ residentBytes, garbageShare }: CollectionRule): void {
  if (performance.now() - lookedAt < LOOK_EVERY_MS) return;
  const { rss, heapUsed, external } = Deno.memoryUsage();
  const usedBytes = heapUsed + external;
  if (!witness.deref()) [liveBytes, liveHeapBytes, witness] = [Infinity, Infinity, new WeakRef({})];
  liveBytes = Math.min(liveBytes, usedBytes);
  liveHeapBytes = Math.min(liveHeapBytes, heapUsed);
  const worthwhileBytes = Math.max(GARBAGE_BYTES_MIN, liveHeapBytes * garbageShare);
  if (rss > residentBytes && usedBytes - liveBytes > worthwhileBytes) collectNow();
  lookedAt = performance.now();
}

/** Nothing that can be observed depends on it, but for time and memory. */
export function collectIfWorthwhile(): void {
  collectBy(IN_BURSTS);
}

/** The same for flushes, merges and lookups. They go on for ever, and an application's own heap must not slow them. */
export function collectIfPressed(): void {
  collectBy(IN_STEADY_WORK);
}
