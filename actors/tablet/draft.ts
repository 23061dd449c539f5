// Decides what a batch of shares does to a primary-key bucket, given the values that were loaded for it.
// It never awaits, and changes nothing but itself: the caller commits the draft or throws it away.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow, TOMBSTONE, tombstoneVersion, versionedTombstone } from "../../storage/codec/rows.ts";
import { atRow, FreshetError, tooLarge } from "../../storage/errors.ts";
import { BODY_BYTES_MAX, MIB } from "../../storage/limits.ts";
import type { SentRow } from "../../storage/merge/engines.ts";
import { type Merger, merger } from "../../storage/merge/merge.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import type { WriteOp } from "../../storage/schema/batch.ts";
import { kindDeletes } from "../../storage/schema/bind.ts";
import type { Integer } from "../../storage/schema/types.ts";
import { type Expiry, expiryOf } from "../metadata/expiry.ts";
import { Changelog, Op } from "./changelog.ts";
import type { RowOutcomes } from "./outcomes.ts";
import { Puts } from "./puts.ts";
import { type Applied, type Call, newOutcomes, NONE_SKIPPED, type Share, type Skipped } from "./share.ts";
import type { Values } from "./tree.ts";

/** Thrown for the first row of an atomic commit's step that did not hold. It is an answer, and no failure. */
export class Unmet {
  constructor(readonly row: number) {}
}

export interface DraftSize {
  readonly changes: number;
  readonly bytes: number;
  readonly puts: number;
}

/** Whether each row of the call simply takes the place of the stored one, and nobody asks what that was. */
function replaces({ op, condition, returning, kept, state: { metadata } }: Call): boolean {
  if (condition || returning || kept) return false;
  return op === "upsert" && metadata.engine === "last_row" && metadata.autoIncrement < 0 && metadata.rowKind < 0;
}

function mergerOf({ state: { metadata }, clear, kept, removal }: Call, op: WriteOp): Merger {
  if (removal) return (_sent, stored) => ({ kind: stored ? "remove" : "keep" });
  return merger(metadata, op, clear, kept);
}

export function needsOldValues(call: Call): boolean {
  return call.state.metadata.data.changelog === "full" || !replaces(call);
}

export function changesTooLarge(): FreshetError {
  const limit = `${BODY_BYTES_MAX / MIB} MiB`;
  return tooLarge(`Cannot write: the call makes more than ${limit} of changes in one bucket. Send fewer rows a call.`);
}

export class RowDraft {
  readonly puts = new Puts();
  /** For the share that is being applied. There is none if its table has no ttl, or it takes expired rows for stored. */
  #expiry: Expiry | undefined;
  #lastExpired: Integer = 0;
  #expired = 0;

  /** `ids` are unused auto-increment values, the next one last. */
  constructor(private readonly time: number, readonly ids: number[], readonly changelog = new Changelog()) {}

  get size(): DraftSize {
    return { changes: this.changelog.length, bytes: this.changelog.bytes, puts: this.puts.keys.length };
  }

  /** Goes back to an earlier `size`. The ids that it took since are a gap. */
  truncate({ changes, bytes, puts }: DraftSize): void {
    this.changelog.truncate(changes, bytes);
    this.puts.truncate(puts);
  }

  /**
   * Applies a share whole, or throws and leaves the draft as it was. `stored[first + n]` is what the bucket holds for
   * the share's nth row, if the call needs that.
   */
  apply(share: Share, stored: Values, first: number): Applied {
    const { call } = share;
    const before = this.size;
    const outcomes = newOutcomes(call);
    let skipped = NONE_SKIPPED;
    this.puts.reserve(share.rows.length);
    this.#expiry = call.removal === "erase" ? undefined : expiryOf(call.state.metadata);
    this.#lastExpired = this.#expiry?.lastExpiredAt(this.time) ?? 0;
    this.#expired = 0;
    try {
      if (call.op === "check") this.#check(share, stored, first);
      else if (call.removal === "expire") this.#expire(share, stored, first);
      else if (replaces(call)) this.#replace(share, stored, first);
      else skipped = this.#merge(share, mergerOf(call, call.op), stored, first, outcomes);
      if (this.changelog.bytes - before.bytes > BODY_BYTES_MAX) throw changesTooLarge();
    } catch (error) {
      this.truncate(before);
      throw error;
    }
    const expired = call.removal ? 0 : this.#expired;
    return { kind: "applied", changed: this.changelog.length - before.changes - expired, expired, skipped, outcomes };
  }

  /** The keys that end up with a versioned tombstone, which the changelog alone would not replay. */
  get tombstones(): Pairs {
    const { keys, values } = this.puts;
    const tombstones: Pairs = { keys: [], values: [] };
    for (let index = 0; index < keys.length; index++) {
      const value = values[index];
      if (value === TOMBSTONE || isRow(value) || this.puts.latest(keys[index]) !== value) continue;
      tombstones.keys.push(keys[index]);
      tombstones.values.push(value);
    }
    return tombstones;
  }

  #logRow(key: ByteString, old: ByteString | undefined, row: ByteString, beforeImages: boolean): void {
    if (!beforeImages) this.changelog.add(isRow(old) ? Op.replace : Op.upsert, key, "", row);
    else if (isRow(old)) this.changelog.add(Op.update, key, old, row);
    else this.changelog.add(Op.insert, key, "", row);
  }

  #hasExpired(value: ByteString | undefined): value is ByteString {
    return this.#expiry !== undefined && isRow(value) && this.#expiry.hasExpired(value, this.#lastExpired);
  }

  #logExpiry({ state: { metadata } }: Call, key: ByteString, old: ByteString): void {
    this.changelog.add(metadata.ttl!.archive ? Op.archive : Op.expire, key, old, TOMBSTONE);
    this.#expired++;
  }

  /** The key's value, after deleting its row if that has expired. */
  #unexpired(call: Call, key: ByteString, stored: ByteString | undefined): ByteString | undefined {
    const value = this.puts.latest(key) ?? stored;
    if (!this.#hasExpired(value)) return value;
    this.#logExpiry(call, key, value);
    this.puts.add(key, TOMBSTONE);
    return TOMBSTONE;
  }

  #expire({ call, rows }: Share, stored: Values, first: number): void {
    rows.forEach((row, index) => this.#unexpired(call, call.keys[row], stored[first + index]));
  }

  /** Of the stored row, only a ttl's column is decoded. */
  #replace({ call, rows }: Share, stored: Values, first: number): void {
    const full = call.state.metadata.data.changelog === "full";
    const encoded = call.state.codecs.encoder.encodeMany(call.rows.columns, rows);
    for (let index = 0; index < rows.length; index++) {
      const key = call.keys[rows[index]];
      const earlier = this.puts.add(key, encoded[index]);
      const old = full ? earlier ?? stored[first + index] : undefined;
      const hasExpired = this.#hasExpired(old);
      if (hasExpired) this.#logExpiry(call, key, old);
      this.#logRow(key, hasExpired ? undefined : old, encoded[index], full);
    }
  }

  #check({ call: { keys, condition, visible, state }, rows }: Share, stored: Values, first: number): void {
    rows.forEach((row, index) => {
      const value = this.puts.latest(keys[row]) ?? stored[first + index];
      const cells = isRow(value) && !this.#hasExpired(value) ? state.codecs.decoder.decode(value) : undefined;
      const isThere = cells !== undefined && (visible?.holdsFor(cells) ?? true);
      const holds = isThere ? condition?.holdsFor(cells) : !condition;
      if (!holds) throw new Unmet(row);
    });
  }

  /** Returns the rows that a lenient call skipped. */
  #merge(
    { call, rows }: Share,
    merge: Merger,
    stored: Values,
    first: number,
    outcomes: RowOutcomes | undefined,
  ): readonly Skipped[] {
    const bytesMax = this.changelog.bytes + BODY_BYTES_MAX;
    const skipped: Skipped[] = [];
    for (let index = 0; index < rows.length && this.changelog.bytes <= bytesMax; index++) {
      const row = rows[index];
      const old = this.#unexpired(call, call.keys[row], stored[first + index]);
      const changes = this.changelog.length;
      try {
        const value = this.#mergeRow(call, merge, row, old);
        if (this.changelog.length === changes) outcomes?.unchanged.push(row);
        if (call.returning && isRow(value)) {
          call.returning(row, value.length);
          outcomes!.returned!.push([row, value]);
        }
      } catch (error) {
        if (!(error instanceof FreshetError) || (error.code !== "invalid" && error.code !== "too_large")) throw error;
        if (!call.lenient) throw atRow(error, row);
        skipped.push({ row, error });
      }
    }
    return skipped;
  }

  /** Returns the key's value after the row's turn. */
  #mergeRow(call: Call, merge: Merger, row: number, old: ByteString | undefined): ByteString | undefined {
    const { condition, state: { metadata, codecs } } = call;
    const key = call.keys[row];
    const storedRow = isRow(old) ? codecs.decoder.decode(old) : null;
    const sent = call.rows.columns.map((cells) => cells[row]);
    if (condition && !(storedRow ? condition.holdsFor(storedRow) : insertsIfAbsent(call, sent))) {
      if (call.mustHold) throw new Unmet(row);
      return old;
    }
    // Not a field: V8 would put that closure among the old objects, where it would keep every draft alive for long.
    const nextId = (): number => this.ids.pop()!;
    const outcome = merge(sent, storedRow, tombstoneVersion(old, this.time - metadata.retentionMs), nextId);
    if (outcome.kind === "keep") {
      if (call.mustHold && call.op === "insert") throw new Unmet(row);
      return old;
    }
    let value = TOMBSTONE;
    if (outcome.kind === "put") {
      value = codecs.encoder.encode(outcome.row);
      this.#logRow(key, old, value, metadata.data.changelog === "full");
    } else {
      if (isRow(old)) this.changelog.add(Op.delete, key, old, TOMBSTONE);
      const version = outcome.version ?? undefined;
      if (version !== undefined) value = versionedTombstone(this.time, version as Integer);
    }
    this.puts.add(key, value);
    return value;
  }
}

/** With no stored row to test, an upsert goes ahead. One whose kind deletes is a delete, and does not. */
function insertsIfAbsent({ op, state: { metadata: { rowKind } } }: Call, sent: SentRow): boolean {
  return op === "upsert" && (rowKind < 0 || !kindDeletes(sent[rowKind]));
}
