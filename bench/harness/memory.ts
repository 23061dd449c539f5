// How much memory this process uses, in MB of 1,000,000 bytes.
import process from "node:process";

/** The largest resident size so far, as the kernel counts it: V8's heap, SQLite's and all the rest. */
export function peakMb(): number {
  return process.resourceUsage().maxRSS * 1024 / 1e6;
}

/** The same of another process. It needs Linux. */
export async function peakMbOf(pid: number): Promise<number> {
  const status = await Deno.readTextFile(`/proc/${pid}/status`);
  return Number(/^VmHWM:\s*(\d+) kB/m.exec(status)![1]) * 1024 / 1e6;
}

/** What JavaScript holds. Garbage is left out only under `--v8-flags=--expose-gc`, which trials are given. */
export function heldMb(): number {
  (globalThis as { gc?: () => void }).gc?.();
  const { heapUsed, external } = Deno.memoryUsage();
  return (heapUsed + external) / 1e6;
}
