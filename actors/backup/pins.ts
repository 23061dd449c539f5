// A pin keeps the sweeper off a table's trash while a backup reads it. It lapses unless renewed, so a backup that is
// killed holds nothing for long. Readers still prove that what they read was whole.
import { isFarAhead } from "../../storage/host.ts";
import type { Put } from "../../storage/kv/commit.ts";
import type { TableKeys } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { Context } from "../context.ts";
import type { TableState } from "../metadata/table_state.ts";

export function pin(keys: TableKeys, id: string, until: number): Put {
  return [keys.named("pin", id), encodeRecord(until)];
}

/** It deletes the pins that have lapsed, and shortens those that a clock far ahead wrote. */
export async function isPinned({ store, host, tuning }: Context, { keys }: TableState): Promise<boolean> {
  const lastsMs = Math.max(tuning.graceMs, tuning.stageMs);
  let pinned = false;
  for await (const entry of store.list(keys.all("pin"))) {
    const until = decodeRecord<number>(entry.value);
    if (isFarAhead(host, until - lastsMs)) {
      await store.tryCommit("shorten a pin", {
        checks: [entry],
        sets: [[entry.key, encodeRecord(host.now() + lastsMs)]],
      });
    }
    if (until > host.now() || !await store.deleteKeys([entry.key], [entry])) pinned = true;
  }
  return pinned;
}
