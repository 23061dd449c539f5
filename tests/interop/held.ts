// What KV shows of the holds of atomic commits.
import { FormatVersion } from "../../actors/metadata/features.ts";
import { keys } from "../../storage/kv/keys.ts";
import { isKind } from "../engine/tap.ts";

export function everything(kv, prefix = []) {
  return Array.fromAsync(kv.list({ prefix }, { batchSize: 500 }));
}

export async function heldHeads(kv) {
  return (await everything(kv)).filter(({ key, value }) => isKind(key, "head") && value[0] === FormatVersion.gated);
}

export function holdRecords(kv) {
  return everything(kv, keys.holds());
}
