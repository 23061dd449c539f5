// Counts the rare paths that atomic commits take, by what reaches KV.
import { decodeHead } from "../../../actors/wal/head.ts";
import { decodeRecord } from "../../../storage/kv/records.ts";
import { isKind } from "../../engine/tap.ts";
import type { Cluster } from "../cluster.ts";
import { isHold } from "../holds.ts";
import type { Atomic } from "../memory_kv.ts";

function pathsOf({ checks, mutations }: Atomic, landed: boolean): string[] {
  const sets = (kind) => mutations.filter(({ key, value }) => value && isKind(key, kind));
  const record = mutations.find(({ key }) => isHold(key));
  const appends = sets("feed").length > 0;
  const marksHeads = sets("head").some(({ value }) => decodeHead(value).heldBy);
  const publishes = sets("stage").some(({ value }) => decodeRecord(value).published);
  const paths = {
    "a hold's first commit": marksHeads && record,
    "a hold's further commit": marksHeads && !record,
    "a hold's last commit": appends && record,
    "a hold's last commit, with an absent partition": appends && record &&
      checks.some(({ key }) => key[3] === "buckets"),
    "a hold that takes a stage": publishes && !appends && (record || checks.some(({ key }) => isHold(key))),
    "a hold's abort": record?.value && decodeRecord(record.value).aborted,
    "a commit to several tables": sets("feed").length > 1,
    "a staged commit to several tables": sets("feed").length > 1 && publishes,
    "a group that queues": sets("ticket").filter(({ key }) => key.at(-1) === "").length > 1,
  };
  return Object.keys(paths).filter((path) => paths[path]).map((path) => `${path}: ${landed ? "landed" : "refused"}`);
}

/** `onHold` is called as each hold begins. */
export function countPaths(cluster: Cluster, onHold: () => void): void {
  const { data } = cluster;
  const commit = data.commit.bind(data);
  data.commit = (atomic) => {
    const result = commit(atomic);
    for (const path of pathsOf(atomic, result.ok)) {
      cluster.count(path);
      if (path === "a hold's first commit: landed") onHold();
    }
    return result;
  };
}
