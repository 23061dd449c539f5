import { createHash } from "node:crypto";
import type { Cluster } from "../sim/cluster.ts";
import { simulate } from "../sim/simulate.ts";
import { assert } from "../support/assert.ts";

/** A hash of every call, fault and committed byte, each with its time. */
async function fingerprint(seed: number): Promise<string> {
  const hash = createHash("sha256");
  const watch = ({ data, clock }: Cluster): void => {
    const commit = data.commit.bind(data);
    data.commit = (atomic) => {
      for (const { key, value } of atomic.mutations) hash.update(clock.now + JSON.stringify(key)).update(value ?? "");
      return commit(atomic);
    };
  };
  const setup = { tiered: seed % 3 === 0, views: seed === 6, live: seed === 4 };
  await simulate(seed, { atomic: seed === 8, watch, print: (line) => hash.update(line), setup });
  return hash.digest("hex");
}

Deno.test("a seed replays exactly, whatever ran before it", async () => {
  const seeds = [1, 2, 3, 4, 5, 6, 7, 8];
  const first = new Map<number, string>();
  for (const seed of seeds) first.set(seed, await fingerprint(seed));
  for (const seed of seeds.toReversed()) assert.equal(await fingerprint(seed), first.get(seed), `seed ${seed}`);
  assert.equal(new Set(first.values()).size, seeds.length);
});
