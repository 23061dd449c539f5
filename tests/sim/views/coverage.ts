// Counts the rare paths that views take: by the records and manifests that reach KV, and by watching some of the
// engine's methods.
import { parseCursor } from "../../../actors/feed/cursor.ts";
import { FEEDER_JOB } from "../../../actors/metadata/job_records.ts";
import { type FeederRecord, mustPublish } from "../../../actors/views/progress.ts";
import { ViewDraft } from "../../../actors/views/view_draft.ts";
import { decodeManifest, EMPTY_MANIFEST, type Manifest } from "../../../actors/wal/manifest.ts";
import { decodeRecord } from "../../../storage/kv/records.ts";
import { StoredGroup } from "../../../storage/views/stored_group.ts";
import { isKind } from "../../engine/tap.ts";
import type { Cluster } from "../cluster.ts";

const taken = (paths: Record<string, unknown>): string[] => Object.keys(paths).filter((path) => paths[path]);

/** Of one job. Only a view's has `deltaWeight` or `walked`. */
function pathsBetweenRecords(before: FeederRecord, after: FeederRecord): string[] {
  const { snapshot, cold } = parseCursor(after.from)!;
  const opens = after.deltaWeight !== undefined && after.batch > before.batch;
  const walksOn = before.walked !== undefined && after.walked !== undefined;
  return taken({
    "a batch of several pieces": opens && after.pieces,
    "a build of several batches": opens && snapshot && after.batch > 1,
    "a build from the lake": opens && cold,
    "an overwrite of several batches": opens && !snapshot && after.heldThrough && !mustPublish(before),
    "a drain of several steps": walksOn && !mustPublish(after),
    "publishing in several steps": walksOn && mustPublish(after),
    "a group that cannot be stored": after.fault && !before.fault,
  });
}

function pathsBetweenManifests(before: Manifest, after: Manifest, record?: FeederRecord): string[] {
  const isCopy = after.version === 1 && after.state.length > 0 && after.holder === "";
  return taken({
    "a merge of state": after.state.length > 0 && after.state.length < before.state.length,
    "a rescale": isCopy,
    "a rescale in mid-batch": isCopy && record?.openedAt !== undefined,
  });
}

function watchCommits(cluster: Cluster): void {
  const { data } = cluster;
  /** By key space. */
  const records = new Map<unknown, FeederRecord>();
  const manifests = new Map<string, Manifest>();
  const pathsOf = (key: Deno.KvKey, value: Uint8Array): string[] => {
    const record = records.get(key[1]);
    if (isKind(key, "job") && key.at(-1) === FEEDER_JOB) {
      records.set(key[1], decodeRecord(value));
      return record ? pathsBetweenRecords(record, records.get(key[1])!) : [];
    }
    if (!isKind(key, "manifest")) return [];
    const bucket = String(key.slice(0, -1));
    const before = manifests.get(bucket) ?? EMPTY_MANIFEST;
    manifests.set(bucket, decodeManifest(value));
    return pathsBetweenManifests(before, manifests.get(bucket)!, record);
  };
  const commit = data.commit.bind(data);
  data.commit = (atomic) => {
    const result = commit(atomic);
    for (const { key, value } of result.ok ? atomic.mutations : []) {
      for (const path of value ? pathsOf(key, value) : []) cluster.count(`view: ${path}`);
    }
    return result;
  };
}

/** It watches until it is disposed of. */
export function countViewPaths(cluster: Cluster): Disposable {
  watchCommits(cluster);
  const { finish } = ViewDraft.prototype;
  const { put, remove } = StoredGroup.prototype;
  /** The instance that first made each batch. */
  const makers = new Map<string, string>();
  ViewDraft.prototype.finish = function (record) {
    const batch = `${this.state.keys.space} ${record.batch} ${record.openedAt}`;
    if (!makers.has(batch)) makers.set(batch, this.context.instance);
    if (makers.get(batch) !== this.context.instance) {
      cluster.count(
        `view: a ${parseCursor(record.from)!.snapshot ? "build" : "batch"} that another instance takes over`,
      );
    }
    return finish.call(this, record);
  };
  StoredGroup.prototype.put = function (node, form, id) {
    if (node.children) cluster.count("view: a value tree of three levels");
    return put.call(this, node, form, id);
  };
  StoredGroup.prototype.remove = function (id) {
    cluster.count("view: a value tree loses a node");
    return remove.call(this, id);
  };
  return {
    [Symbol.dispose]() {
      ViewDraft.prototype.finish = finish;
      Object.assign(StoredGroup.prototype, { put, remove });
    },
  };
}
