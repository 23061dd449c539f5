// The suites by name. Each loads on demand, so that a trial's process holds only its own code.
import type { Suite } from "../harness/suite.ts";

export interface Listing {
  about: string;
  /** Left out of the default run. */
  long?: true;
  load(): Promise<{ suite: Suite }>;
}

export const SUITES: ReadonlyMap<string, Listing> = new Map(Object.entries<Listing>({
  append: { about: "1,000 rows a call: speed, write units, KV's limit", load: () => import("./append.ts") },
  singles: { about: "64 callers of one row each", load: () => import("./singles.ts") },
  upsert: { about: "1,000 rows a call with a full changelog", load: () => import("./upsert.ts") },
  lookup: { about: "warm getMany and get", load: () => import("./lookup.ts") },
  scan: { about: "scanArrow of one column", load: () => import("./scan.ts") },
  http: { about: "single rows, NDJSON and Arrow batches", load: () => import("./http.ts") },
  latency: { about: "writes during compaction; from a write to its follower", load: () => import("./latency.ts") },
  units: { about: "KV units of a lone write and of an idle follower", load: () => import("./units.ts") },
  specs: { about: "partition spec lookup beside a linear scan", load: () => import("./specs.ts") },
  prefetch: { about: "batched old-value lookups, near and far", long: true, load: () => import("./prefetch.ts") },
  partitions: { about: "10,000 partitions beside 10", long: true, load: () => import("./partitions.ts") },
  growth: { about: "3,000,000 keys and a small cache", long: true, load: () => import("./growth.ts") },
  flights: { about: "load and import of 3,000,000 flights", long: true, load: () => import("./flights.ts") },
  lake: { about: "tiering the flights to Iceberg", long: true, load: () => import("./lake.ts") },
}));
