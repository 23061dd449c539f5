// The server's peak memory under the largest requests that its limits allow. Linux only, since it reads /proc.
// Usage: deno run -A bench/memory.ts [a pattern of names]
import { SCENARIOS } from "./memory/scenarios.ts";
import { Target } from "./memory/target.ts";

/** What the smallest instance of Deno Deploy has. */
const MEMORY_MB_MAX = 512;

const pattern = new RegExp(Deno.args[0] ?? "");
let failures = 0;
for (const { name, table, fill, run } of SCENARIOS.filter(({ name }) => pattern.test(name))) {
  await using target = await Target.start();
  await target.create(table);
  if (fill) {
    await fill(target);
    await target.restart();
  }
  const started = performance.now();
  const { statuses, stallMs } = await target.watching(() => run(target));
  const seconds = (performance.now() - started) / 1000;
  const peakMb = await target.peakMb();
  if (peakMb > MEMORY_MB_MAX) failures++;
  const replies = [...Map.groupBy(statuses, (status) => status)].map(([status, all]) => `${all.length} x ${status}`);
  const figures = `${peakMb.toFixed(0)} MB, ${seconds.toFixed(1)} s, /healthz within ${stallMs.toFixed(0)} ms`;
  console.log(`${peakMb > MEMORY_MB_MAX ? "OVER" : "ok  "} ${name}: ${figures}, ${replies.join(", ")}`);
}
Deno.exit(failures > 0 ? 1 : 0);
