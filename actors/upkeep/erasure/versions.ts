// Which stored versions of a primary-key table's rows an erasure takes.
//
// If its condition names only key columns, the key tells. Otherwise a row's earlier versions need not match, and go all the
// same: a key's history starts again after the last change, up to the cut, that had a matching row. Finding those changes
// takes a reading of the changelog, and if their keys are too many to hold, several readings, each for some of the keys.
//
// A matching row that was written while the erasure ran, and that it did not delete, is a later write and keeps its changes.
import { type ByteString, detached } from "../../../storage/byte_string.ts";
import { isRow } from "../../../storage/codec/rows.ts";
import type { Shard } from "../../../storage/kv/keys.ts";
import { murmur3 } from "../../../storage/schema/murmur3.ts";
import type { Cell } from "../../../storage/schema/types.ts";
import type { Budget } from "../../budget.ts";
import { changesIn } from "../../tablet/changelog.ts";
import { storedEntries } from "./entries.ts";
import type { ErasureJob } from "./job.ts";

/** What a key takes in a map, besides its bytes. */
const KEY_BYTES = 150;

/** A shard, and the positions at which its log ended when the erasure began, and at the cut. */
export interface ShardHistory {
  readonly shard: Shard;
  readonly begun: number;
  readonly end: number;
}

/** `nth` is its shard's place in the list that was read. */
interface ChangePlace {
  readonly nth: number;
  readonly offset: number;
}

function isLater(place: ChangePlace, other: ChangePlace): boolean {
  return place.nth === other.nth ? place.offset > other.offset : place.nth > other.nth;
}

/** Whether a change is of a matching row that was written while the erasure ran, and is still there at the cut. */
type IsSpared = (key: ByteString, place: ChangePlace) => boolean;

/** The last change of a key that had a matching row. */
interface LastMatch extends ChangePlace {
  /** What the change left. */
  readonly after: "nothing" | "a match" | "another row";
}

export interface ErasedVersions {
  /** For a versioned tombstone, or a view's state. */
  takesKey(key: ByteString): boolean;
  /** For a row that an idempotency mark has kept. */
  takesRow(row: ByteString): boolean;
  /** Of a change up to the cut: all of it, only its row before, or nothing. */
  takesOfChange(key: ByteString, place: ChangePlace): "all" | "before" | undefined;
}

export class VersionFinder {
  readonly isByKey: boolean;
  readonly #matches: (row: ByteString) => boolean;
  readonly #keyOf: (row: ByteString) => ByteString;

  constructor(private readonly job: ErasureJob) {
    const { filter, record, state: { metadata, codecs } } = job;
    this.isByKey = filter.columnIds.every((id) => metadata.data.primaryKeyIds.includes(id));
    const columns = record.columns.map((column) => metadata.columns[metadata.indexOfId(column.id)] ?? column);
    const [tested, tests] = [codecs.decoderOf(columns), columns.map(({ id }) => filter.test(id))];
    this.#matches = (row) => isRow(row) && tested.decode(row).every((cell, at) => tests[at](cell));
    const ofKey = codecs.decoderOf(metadata.primaryKey.map((index) => metadata.columns[index]));
    this.#keyOf = (row) => codecs.primaryKey.encode(ofKey.decode(row));
  }

  /** What can be told without the changelog. If it `isByKey`, that is everything. */
  get evident(): ErasedVersions {
    const { filter, state: { metadata, codecs } } = this.job;
    const tests = metadata.data.primaryKeyIds.map((id) => filter.test(id));
    const passes = (cell: Cell, at: number): boolean => tests[at](cell);
    const takesKey = (key: ByteString): boolean => this.isByKey && codecs.primaryKey.decode(key).every(passes);
    return { takesKey, takesRow: this.#matches, takesOfChange: (key) => takesKey(key) ? "all" : undefined };
  }

  /**
   * Together these take all the versions in some shards, which must have all the history of their keys, oldest first. If
   * the shards have none, there may be nothing to yield.
   */
  async *versionsIn(shards: readonly ShardHistory[], budget: Budget): AsyncGenerator<ErasedVersions> {
    const isSpared = await this.#findSpared(shards, budget);
    if (this.isByKey) {
      const { evident } = this;
      return yield {
        ...evident,
        takesOfChange: (key, place) => isSpared(key, place) ? undefined : evident.takesOfChange(key, place),
      };
    }
    // Each is the keys whose hashes leave that remainder.
    const parts = [{ divisor: 1, remainder: 0 }];
    for (let part = parts.pop(); part; part = parts.pop()) {
      const { divisor, remainder } = part;
      const isWanted = (key: ByteString, place: ChangePlace): boolean =>
        (murmur3(key) >>> 0) % divisor === remainder && !isSpared(key, place);
      const found = await this.#lastMatches(shards, isWanted, budget);
      if (!found) {
        parts.push({ divisor: 2 * divisor, remainder }, { divisor: 2 * divisor, remainder: remainder + divisor });
      } else if (found.size > 0) yield this.#versionsOf(found);
    }
  }

  #versionsOf(found: ReadonlyMap<ByteString, LastMatch>): ErasedVersions {
    const takesKey = (key: ByteString): boolean => (found.get(key)?.after ?? "another row") !== "another row";
    return {
      takesKey,
      takesRow: (row) => this.#matches(row) || found.has(this.#keyOf(row)),
      takesOfChange(key, place) {
        const last = found.get(key);
        if (!last || isLater(place, last)) return undefined;
        return !isLater(last, place) && last.after === "another row" ? "before" : "all";
      },
    };
  }

  async #findSpared(shards: readonly ShardHistory[], budget: Budget): Promise<IsSpared> {
    /** For each key whose row matches, the change since which it has. */
    const since = new Map<ByteString, ChangePlace>();
    for (const [nth, { shard, begun, end }] of shards.entries()) {
      for await (const { entry } of storedEntries(this.job, shard, { from: begun, to: end }, budget)) {
        const start = entry.rowAt(begun);
        const { keys, afters } = changesIn(entry, start, entry.rowAt(end));
        keys.forEach((key, row) => {
          if (!this.#matches(afters[row])) since.delete(key);
          else if (!since.has(key)) since.set(detached(key), { nth, offset: entry.firstOffset + start + row });
        });
      }
    }
    return (key, place) => since.has(key) && !isLater(since.get(key)!, place);
  }

  /** Undefined if they are too many. */
  async #lastMatches(
    shards: readonly ShardHistory[],
    isWanted: (key: ByteString, place: ChangePlace) => boolean,
    budget: Budget,
  ): Promise<Map<ByteString, LastMatch> | undefined> {
    const { job } = this;
    const found = new Map<ByteString, LastMatch>();
    let bytes = 0;
    for (const [nth, { shard, end }] of shards.entries()) {
      for await (const { entry } of storedEntries(job, shard, { from: 0, to: end }, budget)) {
        const { keys, befores, afters } = changesIn(entry, 0, entry.rowAt(end));
        keys.forEach((key, row) => {
          const matchesAfter = this.#matches(afters[row]);
          if (!matchesAfter && !this.#matches(befores[row])) return;
          const place = { nth, offset: entry.firstOffset + row };
          if (!isWanted(key, place)) return;
          if (!found.has(key)) bytes += key.length + KEY_BYTES;
          const after = matchesAfter ? "a match" : isRow(afters[row]) ? "another row" : "nothing";
          found.set(detached(key), { ...place, after });
        });
        if (bytes > job.table.context.tuning.erasedKeysBytes && found.size > 1) return undefined;
      }
    }
    return found;
  }
}
