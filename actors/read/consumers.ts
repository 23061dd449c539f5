// Named consumers: a stored cursor, and a lease that lets one worker run at a time. Only the holder can move the
// cursor, so a wrong clock may hand the lease on early or late, but never loses a change.
import { conflict, FreshetError, invalid } from "../../storage/errors.ts";
import { backOff } from "../../storage/host.ts";
import { decodeRecord, encodeRecord, recordOf } from "../../storage/kv/records.ts";
import { show } from "../../storage/schema/untrusted.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { encodeCursor, parseCursor } from "./cursor.ts";
import { resolveFrom } from "./feed.ts";

const LEASE_MS_DEFAULT = 30_000;
const LEASE_MS_MAX = 86_400_000;

export interface ConsumerRecord {
  readonly cursor: string;
  /** The last worker to take the lease, which lasts until `until`. */
  readonly holder: string;
  readonly until: number;
}

export async function listConsumers({ blobs, keys }: TableState): Promise<(ConsumerRecord & { name: string })[]> {
  const entries = await Array.fromAsync(blobs.store.list(keys.all("consumer")));
  return entries.map(({ key, value }) => ({ ...decodeRecord<ConsumerRecord>(value), name: key.at(-1) as string }));
}

function checkText(what: string, text: unknown): void {
  if (typeof text === "string" && text !== "" && text.length <= 128 && text.isWellFormed()) return;
  throw invalid(`Cannot use ${show(text)} as ${what}: use 1 to 128 characters.`);
}

export class Consumers {
  constructor(private readonly table: () => OpenTable) {}

  /** Takes the lease, and returns the stored cursor. A new name starts at `from`. */
  async acquire(
    name: string,
    options: { holder: string; from?: string; leaseMs?: number },
  ): Promise<{ cursor: string }> {
    const { holder, from, leaseMs } = options;
    checkText("a lease's holder", holder);
    const record = await this.#update(name, async (stored, state, now) => {
      if (stored && stored.holder !== holder && stored.until > now) throw leaseHeld(name);
      const cursor = stored?.cursor ?? ownCursor(state, encodeCursor(await resolveFrom(this.table(), from)));
      return { cursor, holder, until: leaseEnd(now, leaseMs) };
    });
    return { cursor: record!.cursor };
  }

  async renew(name: string, holder: string, leaseMs?: number): Promise<void> {
    await this.#update(name, (stored, _, now) => ({ ...held(name, stored, holder), until: leaseEnd(now, leaseMs) }));
  }

  /** It succeeds after the lease has run out or been released, unless another worker has taken it since. */
  async ack(name: string, holder: string, cursor: string): Promise<void> {
    await this.#update(name, (stored, state) => ({ ...held(name, stored, holder), cursor: ownCursor(state, cursor) }));
  }

  async release(name: string, holder: string): Promise<void> {
    await this.#update(name, (stored) => stored?.holder === holder ? { ...stored, until: 0 } : stored);
  }

  async drop(name: string): Promise<void> {
    let found = false;
    await this.#update(name, (stored) => void (found ||= stored !== undefined));
    if (!found) throw new FreshetError("not_found", `There is no consumer ${show(name)}. describe() lists them.`);
  }

  /** Every edit is safe to make twice, so a refusal needs no explaining. */
  async #update(
    name: string,
    edit: (
      stored: ConsumerRecord | undefined,
      state: TableState,
      now: number,
    ) => ConsumerRecord | undefined | Promise<ConsumerRecord>,
  ): Promise<ConsumerRecord | undefined> {
    checkText("a consumer's name", name);
    const { actor, context: { store, host } } = this.table();
    for (let attempt = 0;; attempt++) {
      const state = await actor.refresh();
      const entry = await store.get(state.keys.named("consumer", name));
      const stored = recordOf<ConsumerRecord>(entry);
      const record = await edit(stored, state, host.now());
      if (record === stored) return record;
      const change = record ? { sets: [[entry.key, encodeRecord(record)] as const] } : { deletes: [entry.key] };
      if (await store.tryCommit("update a consumer", { checks: [entry, state.check], ...change })) return record;
      await backOff(host, attempt);
    }
  }
}

function leaseHeld(name: string): FreshetError {
  return conflict("lease_held", `Cannot act as consumer ${show(name)}: another worker has its lease. Try again later.`);
}

function held(name: string, stored: ConsumerRecord | undefined, holder: string): ConsumerRecord {
  if (stored?.holder !== holder) throw leaseHeld(name);
  return stored;
}

function leaseEnd(now: number, leaseMs: unknown = LEASE_MS_DEFAULT): number {
  if (typeof leaseMs === "number" && leaseMs >= 1 && leaseMs <= LEASE_MS_MAX) return now + leaseMs;
  throw invalid(`Cannot lease for ${show(leaseMs)} ms: use 1 to ${LEASE_MS_MAX}.`);
}

function ownCursor(state: TableState, cursor: string): string {
  if (parseCursor(cursor)?.table === state.current.id) return cursor;
  throw invalid(`Cannot store ${show(cursor)}: it is not a cursor of table ${state.metadata.name}.`);
}
