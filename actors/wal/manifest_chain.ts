// A shard's manifests in KV: a chain of immutable versions with no gaps, which the sweeper prunes from the oldest.
//
// Version n + 1 is written by a commit that checks that its key is empty and that version n is still there. So of two
// writers only one wins, and a slow one cannot write into a key that pruning has emptied. A hint names a recent version
// to start looking from. It affects speed, and never the answer.
import { assert } from "../../storage/errors.ts";
import { randomId } from "../../storage/host.ts";
import { Missing } from "../../storage/kv/blobs.ts";
import { type Check, type Commit, together } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { shardName, under } from "../../storage/kv/keys.ts";
import { recordOf } from "../../storage/kv/records.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { discard } from "../../storage/kv/trash.ts";
import type { Counters } from "../context.ts";
import type { BucketAddress } from "./address.ts";
import { decodeManifest, EMPTY_MANIFEST, type Manifest, manifestPuts, replacedRuns } from "./manifest.ts";

const PROBES_FIRST = 2;
const PROBES_MAX = 64;

/** A manifest, and a check that holds until the chain is pruned past it: of its key, or for version 0 of the hint. */
export interface ChainEnd {
  readonly manifest: Manifest;
  readonly check: Check;
}

function endAt({ key, versionstamp }: Check, manifest: Manifest): ChainEnd {
  return { manifest, check: { key, versionstamp } };
}

/**
 * The newest manifest, searched for from a `known` version or from 0. It is undefined if the chain is gone. With
 * `hadHead`, a shard that has neither a head nor a manifest counts as gone, and not as new.
 */
export async function findChainEnd(
  address: BucketAddress,
  counters: Counters,
  known: number,
  hadHead: boolean,
): Promise<ChainEnd | undefined> {
  const { blobs: { store, keys }, shard } = address;
  const [hint, head] = known > 0 ? [] : await store.getMany([keys.hint(shard), keys.head(shard)]);
  const start = hint ? hintedVersion(hint) : known;
  const probed = start > 0 ? await probe(address, counters, start) : undefined;
  const found = probed ?? (await store.range(under(keys.inShard("manifest", shard)), 1, true))[0];
  if (found) return endAt(found, decodeManifest(found.value!));
  const isNew = start === 0 && (head.value !== null || !hadHead);
  return isNew ? endAt(hint, EMPTY_MANIFEST) : undefined;
}

/** The end of the chain in one round trip, if that can tell. A chain that is empty needs a head to show that it is. */
export async function glimpseChainEnd({ blobs: { store, keys }, shard }: BucketAddress): Promise<ChainEnd | undefined> {
  const [[hint, head], [last]] = await Promise.all([
    store.getMany([keys.hint(shard), keys.head(shard)]),
    store.range(under(keys.inShard("manifest", shard)), 1, true),
  ]);
  if (last) return endAt(last, decodeManifest(last.value));
  return head.value !== null && hint.value === null ? endAt(hint, EMPTY_MANIFEST) : undefined;
}

/** A hint that is missing or damaged is no hint. */
function hintedVersion(hint: KvEntry): number {
  try {
    const version = recordOf<number>(hint);
    return Number.isSafeInteger(version) ? version! : 0;
  } catch {
    return 0;
  }
}

/** The last of the versions that follow `version`, or undefined if the chain no longer reaches back to it. */
async function probe(
  { blobs, shard }: BucketAddress,
  counters: Counters,
  version: number,
): Promise<KvEntry | undefined> {
  const { store, keys } = blobs;
  for (let base = version, count = PROBES_FIRST;; base += count, count = Math.min(PROBES_MAX, count * 2)) {
    counters.manifestProbes += count;
    const wanted = Array.from({ length: count + 1 }, (_, step) => keys.manifest(shard, base + step));
    const entries = await store.getMany(wanted);
    const gap = entries.findIndex((entry) => entry.value === null);
    if (gap < 0) continue;
    // Ten keys are one snapshot. If the last version found is in the same one as the gap, the gap is the end.
    if (gap % 10 !== 0) return entries[gap - 1];
    return gap > 0 && (await store.get(wanted[gap - 1])).value ? entries[gap - 1] : undefined;
  }
}

/** The newest manifest that is flushed no further than `position`, or undefined if that has been pruned. */
export async function manifestAt(
  { blobs: { store, keys }, shard }: BucketAddress,
  newest: Manifest,
  position: number,
): Promise<Manifest | undefined> {
  let manifest = newest;
  while (manifest.flushed > position) {
    if (manifest.version === 1) return EMPTY_MANIFEST;
    const span = { start: keys.manifest(shard, 0), end: keys.manifest(shard, manifest.version) };
    const older = (await store.range(span, PROBES_MAX, true)).map(({ value }) => decodeManifest(value));
    if (older.length === 0) return undefined;
    manifest = older.find(({ flushed }) => flushed <= position) ?? older.at(-1)!;
  }
  return manifest;
}

/**
 * Tries to write the version after `end`, in one commit with `also`. Runs that it leaves out, and entries that it
 * trims, go to the trash. Returns whether it landed, and the chain's end afterwards.
 */
export async function extendChain(
  address: BucketAddress,
  counters: Counters,
  end: ChainEnd,
  change: Partial<Manifest>,
  also: Commit,
): Promise<{ landed: boolean; end: ChainEnd }> {
  const { blobs, blobs: { store, keys }, shard } = address;
  const before = end.manifest;
  const version = before.version + 1;
  const next: Manifest = { ...before, ...change, version, time: store.host.now(), commit: randomId(store.host) };
  assert(next.flushed >= before.flushed, "a manifest would forget a flush");
  assert(next.logStart.position >= before.logStart.position, "a manifest would bring back trimmed entries");
  assert(next.logStart.position <= next.flushed, "a manifest would trim entries that no run holds");
  const key = keys.manifest(shard, version);
  const sets = manifestPuts(keys, shard, next);
  if (version > 1) {
    const replaced = replacedRuns(before, next);
    const entriesBelow = next.logStart.position > before.logStart.position ? next.logStart.position : undefined;
    sets.push(discard(blobs, { blobs: replaced, shard: { ...shard, manifestsBelow: version, entriesBelow } }));
  }
  const outcome = await store.commit(together({ checks: [{ key, versionstamp: null }, end.check], sets }, also));
  if (outcome.kind === "landed") return { landed: true, end: endAt({ key, versionstamp: outcome.versionstamp }, next) };

  const [slot, previous] = await store.getMany([key, end.check.key]);
  if (outcome.kind === "unknown" && !slot.value) throw unavailable("publish a manifest", outcome.cause);
  const found = await findChainEnd(address, counters, before.version, false) ?? end;
  // With its end gone, the chain would refuse every later try too.
  if (version > 1 && !previous.value && found.manifest.version < version) {
    throw new Missing(`manifest ${before.version} of bucket ${shardName(shard)}`);
  }
  return { landed: slot.value !== null && decodeManifest(slot.value).commit === next.commit, end: found };
}

/**
 * For a first manifest that has just landed, in a bucket that had a head. Its commit checks only that keys are absent, as
 * they all are once the bucket has been swept, and nothing might come back for the runs of a chain that began there.
 */
export async function undoIfSwept({ blobs: { store, keys }, shard }: BucketAddress): Promise<void> {
  if ((await store.get(keys.head(shard))).value !== null) return;
  await store.deleteKeys([keys.manifest(shard, 1), keys.hint(shard)]);
  throw new Missing(`the head of bucket ${shardName(shard)}`);
}
