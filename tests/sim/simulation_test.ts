import { assert } from "../support/assert.ts";
import { simulate } from "./simulate.ts";

const SEEDS = 10;

Deno.test(`the invariants hold under faults, for ${SEEDS} seeds`, async () => {
  const happened = new Set<string>();
  // tests/interop has those from 1 on.
  for (let seed = 1001; seed <= 1000 + SEEDS; seed++) {
    for (const what of Object.keys((await simulate(seed)).counts)) happened.add(what);
  }
  assert(happened.has("fault: crash") && happened.has("lookup: ok") && happened.has("pages: by an index"));
});

const VIEW_SEEDS = 3;

Deno.test(`views equal their queries under faults, for ${VIEW_SEEDS} seeds`, async () => {
  const happened = new Set<string>();
  for (let seed = 1001; seed <= 1000 + VIEW_SEEDS; seed++) {
    for (const what of Object.keys((await simulate(seed, { setup: { views: true } })).counts)) happened.add(what);
  }
  assert(
    happened.has("view: a batch that another instance takes over") && happened.has("view: a drain of several steps"),
  );
});

const LIVE_SEEDS = 2;

Deno.test(`filtered feeds, watches and groups keep their promises under faults, for ${LIVE_SEEDS} seeds`, async () => {
  const missing = new Set([
    "dispatcher: finds a sleeper by its value",
    "filtered feed: an update that becomes delete",
    "watch: applies changes",
    "group: a key's changes on two workers",
    "group: a dead letter",
  ]);
  for (let seed = 1001; seed <= 1000 + LIVE_SEEDS; seed++) {
    for (const what of Object.keys((await simulate(seed, { setup: { live: true } })).counts)) missing.delete(what);
  }
  assert.deepEqual([...missing], []);
});

const ATOMIC_SEEDS = 4;

Deno.test(`atomic commits are serializable under faults, for ${ATOMIC_SEEDS} seeds`, async () => {
  const happened = new Set<string>();
  for (let seed = 1001; seed <= 1000 + ATOMIC_SEEDS; seed++) {
    for (const what of Object.keys((await simulate(seed, { atomic: true })).counts)) happened.add(what);
  }
  assert(happened.has("a hold's abort: landed") && happened.has("atomic commit: a repeat"));
});

const LIFECYCLE_SEEDS = 4;

Deno.test(`rows expire, are erased and outlive their program's versions under faults, for ${LIFECYCLE_SEEDS} seeds`, async () => {
  const missing = new Set([
    "expiry: of a row, by upkeep",
    "erase: no trace is left in the end",
    "evolve: an older upsert keeps a newer column",
  ]);
  for (let seed = 1001; seed <= 1000 + LIFECYCLE_SEEDS; seed++) {
    for (const what of Object.keys((await simulate(seed, { setup: { lifecycle: true } })).counts)) missing.delete(what);
  }
  assert.deepEqual([...missing], []);
});
