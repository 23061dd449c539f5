// A pin keeps the sweeper off a table's trash while a backup reads it. It lapses unless renewed, so a backup that is
// killed holds nothing for long. Readers still prove that what they read was whole.
import type { Put } from "../../storage/kv/commit.ts";
import type { TableKeys } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { TableState } from "../metadata/table_state.ts";

export function pin(keys: TableKeys, id: string, until: number): Put {
  return [keys.named("pin", id), encodeRecord(until)];
}

/** It deletes the pins that have lapsed. */
export async function isPinned({ blobs: { store }, keys }: TableState): Promise<boolean> {
  let pinned = false;
  for await (const entry of store.list(keys.all("pin"))) {
    const lapsed = decodeRecord<number>(entry.value) <= store.host.now();
    if (!lapsed || !await store.deleteKeys([entry.key], [entry])) pinned = true;
  }
  return pinned;
}
