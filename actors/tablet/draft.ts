// Decides what a batch of shares does to a primary-key bucket, given the values that were loaded for it.
// It never awaits, and changes nothing but itself: the caller commits the draft or throws it away.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow, TOMBSTONE, tombstoneVersion, versionedTombstone } from "../../storage/codec/rows.ts";
import { atRow, FreshetError, tooLarge } from "../../storage/errors.ts";
import { BODY_BYTES_MAX, MIB } from "../../storage/limits.ts";
import { merger } from "../../storage/merge/merge.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import type { Integer } from "../../storage/schema/types.ts";
import { Changelog, Op } from "./changelog.ts";
import { Puts } from "./puts.ts";
import { type Call, NONE_SKIPPED, type Share, type Skipped } from "./share.ts";
import type { Values } from "./tree.ts";

/** Whether each row of the call simply takes the place of the stored one. */
function replaces({ op, state: { metadata } }: Call): boolean {
  return op === "upsert" && metadata.engine === "last_row" && metadata.autoIncrement < 0 && metadata.rowKind < 0;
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

  /** `ids` are unused auto-increment values, the next one last. */
  constructor(private readonly time: number, readonly ids: number[], readonly changelog = new Changelog()) {}

  /**
   * Applies a share whole, or throws and leaves the draft as it was. `stored[first + n]` is what the bucket holds for
   * the share's nth row, if the call needs that. Returns the rows that a lenient call skipped.
   */
  apply(share: Share, stored: Values, first: number): readonly Skipped[] {
    const { changelog, puts } = this;
    const [changes, bytes, putCount] = [changelog.length, changelog.bytes, puts.keys.length];
    puts.reserve(share.rows.length);
    try {
      const skipped = replaces(share.call) ? this.#replace(share, stored, first) : this.#merge(share, stored, first);
      if (changelog.bytes - bytes > BODY_BYTES_MAX) throw changesTooLarge();
      return skipped;
    } catch (error) {
      changelog.truncate(changes, bytes);
      puts.truncate(putCount);
      throw error;
    }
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

  /** The stored row is only copied, never decoded. */
  #replace({ call, rows }: Share, stored: Values, first: number): readonly Skipped[] {
    const full = call.state.metadata.data.changelog === "full";
    const encoded = call.state.codecs.encoder.encodeMany(call.rows.columns, rows);
    for (let index = 0; index < rows.length; index++) {
      const key = call.keys[rows[index]];
      const earlier = this.puts.add(key, encoded[index]);
      this.#logRow(key, full ? earlier ?? stored[first + index] : undefined, encoded[index], full);
    }
    return NONE_SKIPPED;
  }

  #merge({ call, rows }: Share, stored: Values, first: number): readonly Skipped[] {
    const { metadata, codecs } = call.state;
    const merge = merger(metadata, call.op, call.clear);
    const nextId = (): number => this.ids.pop()!;
    const bytesMax = this.changelog.bytes + BODY_BYTES_MAX;
    const skipped: Skipped[] = [];
    for (let index = 0; index < rows.length && this.changelog.bytes <= bytesMax; index++) {
      const row = rows[index];
      const key = call.keys[row];
      const old = this.puts.latest(key) ?? stored[first + index];
      try {
        const sent = call.rows.columns.map((cells) => cells[row]);
        const version = tombstoneVersion(old, this.time - metadata.retentionMs);
        const outcome = merge(sent, isRow(old) ? codecs.decoder.decode(old) : null, version, nextId);
        if (outcome.kind === "put") {
          const value = codecs.encoder.encode(outcome.row);
          this.#logRow(key, old, value, metadata.data.changelog === "full");
          this.puts.add(key, value);
        } else if (outcome.kind === "remove") {
          if (isRow(old)) this.changelog.add(Op.delete, key, old, TOMBSTONE);
          const kept = outcome.version ?? undefined;
          this.puts.add(key, kept === undefined ? TOMBSTONE : versionedTombstone(this.time, kept as Integer));
        }
      } catch (error) {
        if (!(error instanceof FreshetError) || (error.code !== "invalid" && error.code !== "too_large")) throw error;
        if (!call.lenient) throw atRow(error, row);
        skipped.push({ row, error });
      }
    }
    return skipped;
  }
}
