// What holds leave in KV, and what must be true of that.
import { decodeHead } from "../../actors/wal/head.ts";
import { decodeTrash } from "../../actors/wal/holds.ts";
import { type Key, keys } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import { isKind } from "../engine/tap.ts";
import { assert } from "../support/assert.ts";
import type { Atomic, MemoryKv } from "./memory_kv.ts";

export const isHold = (key: Key): boolean => key[1] === keys.holds()[1];

export function isPartOfHold({ checks, mutations }: Atomic): boolean {
  return checks.some(({ key }) => isHold(key)) || mutations.some(({ key }) => isHold(key));
}

function holdsIn(data: MemoryKv) {
  const entries = data.all();
  const ofKind = (kind) => entries.filter(({ key }) => isKind(key, kind));
  const records = entries.filter(({ key }) => isHold(key));
  const orphans = entries.filter(({ key }) => key[1] === keys.orphans()[1]).map(({ key }) => key.at(-1));
  const isOnOrphan = ({ value }) => decodeRecord(value).tables.some(({ space }) => orphans.includes(space));
  return {
    records: records.map(({ key }) => key.at(-1)),
    onOrphans: records.filter(isOnOrphan).map(({ key }) => key.at(-1)),
    onHeads: ofKind("head").flatMap(({ value }) => decodeHead(value).heldBy ?? []),
    inTrash: ofKind("trash").flatMap(({ value }) => decodeTrash(value).hold ?? []),
  };
}

/** Upkeep finds a hold by a trash record or by a dropped table, and its heads by the hold's own record. */
export function checkHoldsCanBeFound(data: MemoryKv): void {
  const { records, onOrphans, onHeads, inTrash } = holdsIn(data);
  assert.deepEqual(
    records.filter((id) => ![...inTrash, ...onOrphans].includes(id)),
    [],
    "a hold is not on the schedule",
  );
  assert.deepEqual(onHeads.filter((id) => !records.includes(id)), [], "a head is held by no record");
}

/** A hold on a dropped table may stay for as long as upkeep watches its key space. */
export function checkNothingHeld(data: MemoryKv): void {
  const { records, onOrphans, onHeads } = holdsIn(data);
  assert.deepEqual([...records, ...onHeads].filter((id) => !onOrphans.includes(id)), [], "a hold outlived upkeep");
}
