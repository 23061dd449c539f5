// Named consumers: a stored cursor, and a lease that lets one worker run at a time. Only the holder can move the
// cursor, so a wrong clock may hand the lease on early or late, but never loses a change. An ack or a
// renewal is usually one commit and no read: it starts from the record that this instance last wrote, and checks that.
import { conflict, FreshetError, invalid } from "../../storage/errors.ts";
import { backOff, type Host, isFarAhead } from "../../storage/host.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { decodeRecord, encodeRecord, recordOf } from "../../storage/kv/records.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { type RowScope, SCOPED_NAME } from "../metadata/row_scope.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { type Cursor, encodeCursor, isBehind, parseCursor } from "./cursor.ts";
import { verify, withChecksum } from "./cursor_checks.ts";
import { resolveFrom } from "./start.ts";
import { Tail } from "./tail.ts";

const LEASE_MS_DEFAULT = 30_000;
const LEASE_MS_MAX = 86_400_000;
/** Forgetting a record costs only the reads of its next ack. */
const WRITTEN_MAX = 5000;

export interface ConsumerRecord {
  readonly cursor: string;
  /** The last worker to take the lease, which lasts until `until`. */
  readonly holder: string;
  readonly until: number;
  /** How long the lease was taken for. */
  readonly leaseMs?: number;
}

type ConsumerEdit = (
  stored: ConsumerRecord | undefined,
  state: TableState,
  host: Host,
) => ConsumerRecord | undefined | Promise<ConsumerRecord>;

/** The leased records that this instance has written under a table state, by name. The oldest comes first. */
const lastWritten = new WeakMap<TableState, Map<string, { readonly record: ConsumerRecord; readonly check: Check }>>();

/** A lease that a clock far ahead took would outlive its worker by that much. */
export function isLeased(
  host: Host,
  { until, leaseMs = LEASE_MS_MAX }: Pick<ConsumerRecord, "until" | "leaseMs">,
): boolean {
  return until > host.now() && !isFarAhead(host, until - leaseMs);
}

export async function listConsumers({ blobs, keys }: TableState): Promise<(ConsumerRecord & { name: string })[]> {
  const entries = await Array.fromAsync(blobs.store.list(keys.all("consumer")));
  return entries.map(({ key, value }) => ({ ...decodeRecord<ConsumerRecord>(value), name: key.at(-1) as string }));
}

export function checkText(what: string, text: unknown): void {
  if (typeof text === "string" && text !== "" && text.length <= 128 && text.isWellFormed()) return;
  throw invalid(`Cannot use ${show(text)} as ${what}: use 1 to 128 characters.`);
}

/** A consumer's or a group's name as it is stored. Without a scope, that of a row token's own will do too. */
export function storedName(what: string, name: string, scope: RowScope | undefined): string {
  checkText(what, scope || typeof name !== "string" ? name : name.replace(SCOPED_NAME, "") || name);
  return scope ? scope.own(name) : name;
}

export class Consumers {
  constructor(private readonly table: () => OpenTable, private readonly scope?: RowScope) {}

  /** Takes the lease, and returns the stored cursor. A new name starts at `from`. */
  async acquire(
    name: string,
    options: { holder: string; from?: string; leaseMs?: number },
  ): Promise<{ cursor: string }> {
    const { holder, from, leaseMs } = options;
    checkText("a lease's holder", holder);
    const record = await this.#update(name, async (stored, state, host) => {
      if (stored && stored.holder !== holder && isLeased(host, stored)) throw leaseHeld(name);
      const cursor = stored?.cursor ??
        encodeCursor(await this.#own(state, encodeCursor(await resolveFrom(this.table(), from))));
      return { cursor, holder, ...lease(host, leaseMs) };
    });
    return { cursor: record!.cursor };
  }

  async renew(name: string, holder: string, leaseMs?: number): Promise<void> {
    await this.#updateHeld(name, (stored, _, host) => ({ ...held(name, stored, holder), ...lease(host, leaseMs) }));
  }

  /**
   * It succeeds after the lease has run out or been released, unless another worker has taken it since. An ack that
   * arrives after a later one changes nothing.
   */
  async ack(name: string, holder: string, cursor: string): Promise<void> {
    await this.#updateHeld(name, async (stored, state) => {
      const record = held(name, stored, holder);
      return isBehind(await this.#own(state, cursor), parseCursor(record.cursor)!) ? record : { ...record, cursor };
    });
  }

  async release(name: string, holder: string): Promise<void> {
    await this.#update(name, (stored) => stored?.holder === holder ? { ...stored, until: 0 } : stored);
  }

  async drop(name: string): Promise<void> {
    let found = false;
    await this.#update(name, (stored) => {
      if (stored) found = true;
      return undefined;
    });
    if (!found) throw new FreshetError("not_found", `There is no consumer ${show(name)}. describe() lists them.`);
  }

  #storedName(name: string): string {
    return storedName("a consumer's name", name, this.scope);
  }

  async #own(state: TableState, text: string): Promise<Cursor> {
    const cursor = parseCursor(text);
    if (cursor?.table !== state.current.id) {
      throw invalid(`Cannot store ${show(text)}: it is not a cursor of table ${state.metadata.name}.`);
    }
    const commit = Tail.of(this.table())?.commitAt(state, cursor.stamp);
    if (commit && withChecksum(cursor, commit).checksum === cursor.checksum) return cursor;
    return (await verify(this.table(), state, cursor)).cursor;
  }

  /** Every edit is safe to make twice, so a refusal needs no explaining. */
  async #update(name: string, edit: ConsumerEdit): Promise<ConsumerRecord | undefined> {
    const storedAs = this.#storedName(name);
    const { actor, context: { store, host } } = this.table();
    for (let attempt = 0;; attempt++) {
      const state = await actor.refresh();
      this.scope?.filterUnder(state);
      const entry = await store.get(state.keys.named("consumer", storedAs));
      const stored = recordOf<ConsumerRecord>(entry);
      let record: ConsumerRecord | undefined;
      try {
        record = await edit(stored, state, host);
      } catch (error) {
        // The edit may have met the table that has taken this one's name.
        if ((await actor.refresh()).keys.space === state.keys.space) throw error;
        continue;
      }
      if (record === stored || await this.#store(storedAs, state, entry, record)) return record;
      await backOff(host, attempt);
    }
  }

  /** Like `#update`, but it first tries the record that this instance last wrote, which takes no read. */
  async #updateHeld(name: string, edit: ConsumerEdit): Promise<void> {
    const { actor: { cached: state }, context: { host } } = this.table();
    const storedAs = this.#storedName(name);
    const last = state && lastWritten.get(state)?.get(storedAs);
    if (last) {
      this.scope?.filterUnder(state);
      // Only a commit proves that record current, so an edit that refuses or changes nothing is made again below.
      const record = await Promise.try(() => edit(last.record, state, host)).catch(() => last.record);
      if (record !== last.record && await this.#store(storedAs, state, last.check, record)) return;
    }
    await this.#update(name, edit);
  }

  /** Returns whether the commit was seen to land. */
  async #store(name: string, state: TableState, check: Check, record: ConsumerRecord | undefined): Promise<boolean> {
    const { key } = check;
    const change = record ? { sets: [[key, encodeRecord(record)] as const] } : { deletes: [key] };
    const outcome = await state.blobs.store.commit({ checks: [check, state.check], ...change });
    const written = lastWritten.get(state) ?? lastWritten.set(state, new Map()).get(state)!;
    written.delete(name);
    if (outcome.kind === "unknown") throw unavailable("update a consumer", outcome.cause);
    if (outcome.kind !== "landed") return false;
    if (record && record.until > 0) written.set(name, { record, check: { key, versionstamp: outcome.versionstamp } });
    if (written.size > WRITTEN_MAX) written.delete(written.keys().next().value!);
    return true;
  }
}

function leaseHeld(name: string): FreshetError {
  return conflict("lease_held", `Cannot act as consumer ${show(name)}: another worker has its lease. Try again later.`);
}

function held(name: string, stored: ConsumerRecord | undefined, holder: string): ConsumerRecord {
  if (stored?.holder !== holder) throw leaseHeld(name);
  return stored;
}

export function lease(host: Host, leaseMs: unknown = LEASE_MS_DEFAULT): { until: number; leaseMs: number } {
  if (typeof leaseMs === "number" && leaseMs >= 1 && leaseMs <= LEASE_MS_MAX) {
    return { until: host.now() + leaseMs, leaseMs };
  }
  throw invalid(`Cannot lease for ${show(leaseMs)} ms: use 1 to ${LEASE_MS_MAX}.`);
}
