// A commit can land and still report failure. One that must not be made twice leaves a receipt, and looks for it.
import { randomId } from "../../storage/host.ts";
import type { Blobs } from "../../storage/kv/blobs.ts";
import { type Commit, type Put, together } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import { HOUR_MS } from "../context.ts";

export const RECEIPT_MS: number = 7 * 24 * HOUR_MS;

export interface Receipt {
  readonly time: number;
  /** For a bulk write or an erasure: its row count. For the first, a digest of its input too. */
  readonly rows?: number;
  readonly digest?: string;
  /** For a client's call to `erase`: the erasure that it began. */
  readonly erasure?: number;
  /** The client's call that made it. */
  readonly callId?: string;
}

/** Whether it was left by some other call, and not by an earlier attempt of this one. */
export function isOfAnotherCall(found: Receipt, callId: string | undefined): boolean {
  return callId === undefined || found.callId !== callId;
}

export function receipt({ keys, store }: Blobs, id: string, facts: Omit<Receipt, "time"> = {}): Put {
  return [keys.named("receipt", id), encodeRecord({ ...facts, time: store.host.now() })];
}

export async function readReceipt({ keys, store }: Blobs, id: string): Promise<Receipt | undefined> {
  return recordOf<Receipt>(await store.get(keys.named("receipt", id)));
}

/** True if it landed, and false if it never will. If that cannot be told, it is `unavailable`. */
export async function commitOnce(blobs: Blobs, action: string, commit: Commit): Promise<boolean> {
  const id = randomId(blobs.store.host);
  const outcome = await blobs.store.commit(together(commit, { sets: [receipt(blobs, id)] }));
  if (outcome.kind === "landed" || await readReceipt(blobs, id)) return true;
  if (outcome.kind === "unknown") throw unavailable(action, outcome.cause);
  return false;
}
