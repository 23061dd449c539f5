// Counts the rare paths that indexes take: by the manifests that reach KV, and by watching some of the engine's methods.
import { BucketUpkeep } from "../../actors/bucket/bucket_upkeep.ts";
import { Publisher } from "../../actors/bucket/publisher.ts";
import { decodeManifest, EMPTY_MANIFEST, type Manifest, type ManifestEdit } from "../../actors/wal/manifest.ts";
import { type PublishOutcome, WalShard } from "../../actors/wal/wal_shard.ts";
import { isKind } from "../engine/tap.ts";
import type { Cluster } from "./cluster.ts";

const partialTrees = ({ indexes }: Manifest) => indexes?.trees.filter(({ partial }) => partial) ?? [];
const partialRuns = (manifest: Manifest) => partialTrees(manifest).flatMap(({ runs }) => runs).length;

function pathsBetween(before: Manifest, after: Manifest): string[] {
  const wasBuilding = partialTrees(before).length > 0;
  const isSameVersion = before.indexes?.version === after.indexes?.version;
  const hadStepped = before.indexes?.builtTo !== undefined;
  const isFinished = wasBuilding && isSameVersion && partialTrees(after).length === 0;
  const paths = {
    "a build of one step": isFinished && !hadStepped,
    "a build of several steps": isFinished && hadStepped,
    "a build that another instance takes over": hadStepped && before.holder !== after.holder,
    "a build that starts again": hadStepped && partialTrees(after).length > 0 && !after.indexes!.builtTo,
    "a flush during a build": wasBuilding && after.flushed > before.flushed,
    "a merge during a build": isSameVersion && !isFinished && partialRuns(after) < partialRuns(before),
    "a bucket that is made with index runs": after.version === 1 &&
      after.indexes?.trees.some(({ runs }) => runs.length > 0),
  };
  return Object.keys(paths).filter((path) => paths[path]);
}

function watchManifests(cluster: Cluster): void {
  const { data } = cluster;
  const newest = new Map<string, Manifest>();
  const commit = data.commit.bind(data);
  data.commit = (atomic) => {
    const result = commit(atomic);
    for (const { key, value } of result.ok ? atomic.mutations : []) {
      if (!value || !isKind(key, "manifest")) continue;
      const bucket = String(key.slice(0, -1));
      const manifest = decodeManifest(value);
      for (const path of pathsBetween(newest.get(bucket) ?? EMPTY_MANIFEST, manifest)) cluster.count(`index: ${path}`);
      newest.set(bucket, manifest);
    }
    return result;
  };
}

/** Whether the edit is a flush that is declined only because the manifest has later indexes. */
function isStaleFlush(edit: ManifestEdit, newest: Manifest): boolean {
  return !!newest.indexes && !edit(newest) && edit({ ...newest, indexes: undefined })?.flushed !== undefined;
}

/** It watches until it is disposed of. */
export function countIndexPaths(cluster: Cluster): Disposable {
  watchManifests(cluster);
  const { publish } = WalShard.prototype;
  const { settleIndexes, publishStaged } = BucketUpkeep.prototype;
  const { insist } = Publisher.prototype;
  const declined = new Set<ManifestEdit>();
  const noteOutcome = (outcome: PublishOutcome, edit: ManifestEdit, { manifest }: WalShard): PublishOutcome => {
    if (outcome === "declined" && !declined.has(edit) && isStaleFlush(edit, manifest)) {
      declined.add(edit);
      cluster.count("index: a stale flush is declined");
    }
    return outcome;
  };
  WalShard.prototype.publish = async function (claimed, edit, also) {
    return noteOutcome(await publish.call(this, claimed, edit, also), edit, this);
  };
  Publisher.prototype.insist = async function (edit, also) {
    return noteOutcome(await insist.call(this, edit, also), edit, this.wal);
  };
  BucketUpkeep.prototype.settleIndexes = async function (table, state, budget) {
    const outcome = await settleIndexes.call(this, table, state, budget);
    // Only a reader has no budget.
    if (!budget && outcome === "worked") cluster.count("index: a read that had to build");
    return outcome;
  };
  BucketUpkeep.prototype.publishStaged = function (base, head, runs) {
    if (runs.byTree.indexes?.byId.size) cluster.count("index: a packed call stages its runs");
    return publishStaged.call(this, base, head, runs);
  };
  return {
    [Symbol.dispose]() {
      WalShard.prototype.publish = publish;
      Publisher.prototype.insist = insist;
      Object.assign(BucketUpkeep.prototype, { settleIndexes, publishStaged });
    },
  };
}
