// What holds leave in KV, and what must be true of that.
import { decodeHead } from "../../actors/wal/head.ts";
import { type Key, keys } from "../../storage/kv/keys.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import { isKind } from "../engine/tap.ts";
import { show } from "../model/shapes.ts";
import { assert } from "../support/assert.ts";
import type { Atomic, MemoryKv } from "./memory_kv.ts";

export const isHold = (key: Key): boolean => key[1] === keys.holds()[1];

export function isPartOfHold({ checks, mutations }: Atomic): boolean {
  return checks.some(({ key }) => isHold(key)) || mutations.some(({ key }) => isHold(key));
}

function holdsIn(data: MemoryKv) {
  const entries = data.all();
  const ofKind = (kind) => entries.filter(({ key }) => isKind(key, kind));
  return {
    records: entries.filter(({ key }) => isHold(key)).map(({ key }) => key.at(-1)),
    onHeads: ofKind("head").flatMap(({ value }) => decodeHead(value).heldBy ?? []),
    inTrash: ofKind("trash").flatMap(({ value }) => decodeRecord(value).hold ?? []),
  };
}

/** Upkeep finds a hold by a trash record, and its heads by the hold's own record. */
export function checkHoldsCanBeFound(data: MemoryKv): void {
  const { records, onHeads, inTrash } = holdsIn(data);
  assert.deepEqual(records.filter((id) => !inTrash.includes(id)), [], "a hold is not on the schedule");
  assert.deepEqual(onHeads.filter((id) => !records.includes(id)), [], "a head is held by no record");
}

export function checkNothingHeld(data: MemoryKv): void {
  const { records, onHeads } = holdsIn(data);
  assert.ok(records.length + onHeads.length === 0, `a hold outlived upkeep: ${show({ records, onHeads })}`);
}
