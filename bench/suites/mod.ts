// The suites by name. Each loads on demand, so that a trial's process holds only its own code.
import type { Suite } from "../harness/suite.ts";

export interface Listing {
  about: string;
  /** The heading of its figures, in the report and in docs/performance.md. */
  section: string;
  /** Left out of the default run. */
  long?: true;
  load(): Promise<{ suite: Suite }>;
}

export const SUITES: ReadonlyMap<string, Listing> = new Map(Object.entries<Listing>({
  append: {
    section: "Writes",
    about: "1,000 rows a call: speed, write units, KV's limit",
    load: () => import("./append.ts"),
  },
  singles: { section: "Writes", about: "64 callers of one row each", load: () => import("./singles.ts") },
  upsert: { section: "Writes", about: "1,000 rows a call with a full changelog", load: () => import("./upsert.ts") },
  contention: { section: "Writes", about: "three processes on one bucket", load: () => import("./contention.ts") },
  quota: {
    section: "Conditions and atomic commits",
    about: "64 callers on one hot quota",
    load: () => import("./quota.ts"),
  },
  transfers: {
    section: "Conditions and atomic commits",
    about: "two-table transfers, near and far",
    load: () => import("./transfers.ts"),
  },
  lookup: { section: "Reads", about: "warm getMany and get", load: () => import("./lookup.ts") },
  scan: { section: "Reads", about: "scanArrow of one column", load: () => import("./scan.ts") },
  http: { section: "HTTP", about: "single rows, NDJSON and Arrow batches", load: () => import("./http.ts") },
  latency: {
    section: "Latency",
    about: "writes during compaction; from a write to its follower",
    load: () => import("./latency.ts"),
  },
  units: {
    section: "KV units",
    about: "KV units of a lone write and of an idle follower",
    load: () => import("./units.ts"),
  },
  commits: {
    section: "KV units",
    about: "KV calls and units of a conditional write and of an atomic commit",
    load: () => import("./commits.ts"),
  },
  bill: {
    section: "KV units",
    about: "KV units of a small app's day, by the schedule of its upkeep",
    long: true,
    load: () => import("./bill.ts"),
  },
  pages: {
    section: "Indexes",
    about: "a page of 20 by an index, in a million rows",
    long: true,
    load: () => import("./pages.ts"),
  },
  indexes: {
    section: "Indexes",
    about: "a million upserts with two indexes; building them",
    long: true,
    load: () => import("./indexes.ts"),
  },
  views: {
    section: "Views",
    about: "upserts under a view of 10,000 groups; from a write to the view's follower",
    long: true,
    load: () => import("./views.ts"),
  },
  "view-reads": {
    section: "Views",
    about: "KV reads of 20 views, of an idle view, and of deleting a maximum",
    long: true,
    load: () => import("./view_reads.ts"),
  },
  followers: {
    section: "Filtered followers and groups",
    about: "writes under 2,000 followers, each of another tenant",
    long: true,
    load: () => import("./followers.ts"),
  },
  groups: {
    section: "Filtered followers and groups",
    about: "three worker processes beside one",
    long: true,
    load: () => import("./groups.ts"),
  },
  ttl: {
    section: "Expiry and erasure",
    about: "what a ttl costs upserts and lookups; a pass with few expired rows",
    long: true,
    load: () => import("./ttl.ts"),
  },
  erase: {
    section: "Expiry and erasure",
    about: "erasing one tenant of 1,000 from a million rows, under writes",
    long: true,
    load: () => import("./erase.ts"),
  },
  specs: {
    section: "Partition specs",
    about: "partition spec lookup beside a linear scan",
    load: () => import("./specs.ts"),
  },
  prefetch: {
    section: "Batched old-value lookups",
    about: "batched old-value lookups, near and far",
    long: true,
    load: () => import("./prefetch.ts"),
  },
  partitions: {
    section: "Many partitions",
    about: "10,000 partitions beside 10",
    long: true,
    load: () => import("./partitions.ts"),
  },
  growth: {
    section: "Growth",
    about: "3,000,000 keys and a small cache",
    long: true,
    load: () => import("./growth.ts"),
  },
  flights: {
    section: "Bulk writes",
    about: "load and import of 3,000,000 flights",
    long: true,
    load: () => import("./flights.ts"),
  },
  aggregate: {
    section: "Aggregates",
    about: "count, sum and max by origin over 3,000,000 flights",
    long: true,
    load: () => import("./aggregate.ts"),
  },
  lake: { section: "The lake", about: "tiering the flights to Iceberg", long: true, load: () => import("./lake.ts") },
}));
