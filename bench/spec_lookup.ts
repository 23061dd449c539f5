// What finding a partition spec by its id costs as specs pile up, beside a linear scan of the same specs.
import { parseDefinition } from "../storage/schema/definition.ts";
import type { PartitionSpec } from "../storage/schema/partition_spec.ts";
import { MetadataBuilder } from "../storage/table/builder.ts";
import { TableMetadata } from "../storage/table/table_metadata.ts";

/** Nanoseconds for one lookup. */
export interface SpecLookupFigures {
  readonly specs: number;
  readonly hitNs: number;
  readonly missNs: number;
  readonly scanHitNs: number;
  readonly scanMissNs: number;
}

const SPEC_COUNTS = [1, 4, 32, 2048];
/** A power of two, so that a mask walks round the ids. */
const IDS = 4096;
const ROUNDS = 7;

function metadataWith(specs: number): TableMetadata {
  const builder = new MetadataBuilder(TableMetadata.create(parseDefinition({ name: "t", columns: { k: "int32" } })));
  for (let count = 1; count < specs; count++) builder.addSpec([`bucket(${count}, k)`]);
  return builder.build();
}

// The two loops are written out, so that neither pays for a call through a variable. Each counts what it finds.

function lookUp(metadata: TableMetadata, ids: Int32Array, lookups: number): number {
  let found = 0;
  for (let at = 0; at < lookups; at++) if (metadata.specById(ids[at & (IDS - 1)]) !== undefined) found++;
  return found;
}

function scan(specs: readonly PartitionSpec[], ids: Int32Array, lookups: number): number {
  let found = 0;
  for (let at = 0; at < lookups; at++) {
    const id = ids[at & (IDS - 1)];
    let index = 0;
    while (index < specs.length && specs[index].specId !== id) index++;
    if (index < specs.length) found++;
  }
  return found;
}

/** The median of the rounds, after one to warm up. */
function nanosecondsEach(lookups: number, hits: boolean, run: (lookups: number) => number): number {
  const times = Array.from({ length: ROUNDS + 1 }, () => {
    const start = performance.now();
    if (run(lookups) !== (hits ? lookups : 0)) throw new Error("a spec lookup gave a wrong answer");
    return (performance.now() - start) * 1e6 / lookups;
  });
  return times.slice(1).sort((a, b) => a - b)[ROUNDS >> 1];
}

/** Measures hits, spread evenly over the specs, and misses at 1, 4, 32 and 2,048 specs. */
export function measureSpecLookup(lookups = 2 ** 20): SpecLookupFigures[] {
  return SPEC_COUNTS.map((specs) => {
    const metadata = metadataWith(specs);
    // The scan gets an ordinary array, which V8 may read faster than a frozen one.
    const list = [...metadata.specs];
    const hits = Int32Array.from({ length: IDS }, (_, at) => (at * 769) % specs);
    const misses = hits.map((id) => id + specs);
    const scans = Math.max(IDS, Math.floor(lookups / specs));
    return {
      specs,
      hitNs: nanosecondsEach(lookups, true, (count) => lookUp(metadata, hits, count)),
      missNs: nanosecondsEach(lookups, false, (count) => lookUp(metadata, misses, count)),
      scanHitNs: nanosecondsEach(scans, true, (count) => scan(list, hits, count)),
      scanMissNs: nanosecondsEach(scans, false, (count) => scan(list, misses, count)),
    };
  });
}

if (import.meta.main) console.table(measureSpecLookup());
