// What some shares would do to one bucket. It loads the stored rows and marks that they need in one wave, and from then
// on never awaits. Nothing in the tablet changes: the caller commits what `finish` gives, or throws it away.
import type { ByteString } from "../../storage/byte_string.ts";
import { isRow } from "../../storage/codec/rows.ts";
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import { BODY_BYTES_MAX, KIB } from "../../storage/limits.ts";
import type { RowChanges } from "../../storage/runs/index_keys.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import type { OnBytesRead } from "../../storage/runs/run_reader.ts";
import { sequenceOf } from "../metadata/sequence.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { Append } from "../wal/append.ts";
import { NO_PAIRS } from "../wal/entry.ts";
import { rowsAddedBy } from "./changelog.ts";
import { changesTooLarge, type DraftSize, needsOldValues, RowDraft } from "./draft.ts";
import type { LoadMeter } from "./load_meter.ts";
import { logPieces } from "./log_draft.ts";
import { type Applied, NONE_SKIPPED, type Share, shareBytes } from "./share.ts";
import type { Tree, Values } from "./tree.ts";

export interface StoredValues {
  readonly rows: Pick<Tree, "lookup">;
  readonly marks: Pick<Tree, "lookup">;
}

export interface DraftedAppend {
  /** There is none if nothing would be stored. */
  readonly append?: Append;
  /** The values that `append` sets. */
  readonly puts: Pairs;
  /** Its changes, if the table has indexes. */
  readonly changes?: readonly RowChanges[];
}

export interface Savepoint {
  readonly rows: DraftSize | undefined;
  readonly appended: number;
}

const NOTHING: Values = [];
const LARGE_BYTES = 256 * KIB;

function bytesOf(values: Values): number {
  let bytes = 0;
  for (const value of values) bytes += value?.length ?? 0;
  return bytes;
}

/** The steps of atomic commits often name one row many times, which must count once towards what they may read. */
function lookUpOnce(
  tree: StoredValues["rows"],
  keys: readonly ByteString[],
  progress: OnBytesRead | undefined,
): Values | Promise<Values> {
  const places = new Map<ByteString, number>();
  for (const key of keys) if (!places.has(key)) places.set(key, places.size);
  if (places.size === keys.length) return tree.lookup(keys, progress);
  const spread = (values: Values): Values => keys.map((key) => values[places.get(key)!]);
  const values = tree.lookup([...places.keys()], progress);
  return values instanceof Promise ? values.then(spread) : spread(values);
}

/** At least as many as the shares can use. Once something may delete, as a ttl may, any later row may insert. */
export function idsNeeded(shares: readonly Share[], stored: Values): number {
  const mayDelete = shares.some(({ call: { op, state: { metadata } } }) =>
    op === "delete" || metadata.rowKind >= 0 || metadata.ttl !== null
  );
  if (shares.every(({ call }) => call.op === "delete")) return 0;
  return mayDelete ? stored.length : stored.reduce((sum, value) => sum + Number(!isRow(value)), 0);
}

/** Shares are named by their place in the list that it was loaded for. They are applied in that order, or skipped. */
export class BucketDraft {
  readonly #state: TableState;
  /** For each share, where its values start among the stored rows, and its mark among the stored marks. */
  readonly #firstRows: number[] = [];
  readonly #markPlaces: number[] = [];
  #storedRows = NOTHING;
  #storedMarks = NOTHING;
  #rows: RowDraft | undefined;
  readonly #appended: Share[] = [];
  #marks: Map<ByteString, ByteString> | undefined;
  #markBytes = 0;

  /** The shares must be of one table state. */
  constructor(private readonly shares: readonly Share[], readonly time: number) {
    this.#state = shares[0].call.state;
  }

  /** Call it once, before anything else. It may fail as `too_large`. */
  async load(trees: StoredValues, meter?: LoadMeter): Promise<void> {
    const { keyed, metadata, blobs } = this.#state;
    const markKeys: ByteString[] = [];
    const rowKeys: ByteString[] = [];
    for (const { call, rows } of this.shares) {
      this.#firstRows.push(rowKeys.length);
      // The steps of an atomic commit come together, and have one mark.
      if (call.mark && call.mark.key !== markKeys.at(-1)) markKeys.push(call.mark.key);
      this.#markPlaces.push(markKeys.length - 1);
      if (!keyed || !needsOldValues(call)) continue;
      for (const row of rows) rowKeys.push(call.keys[row]);
    }
    let marks = markKeys.length > 0 ? trees.marks.lookup(markKeys, meter?.lookup()) : NOTHING;
    let rows: Values | Promise<Values>;
    try {
      if (rowKeys.length === 0) rows = NOTHING;
      else if (this.shares[0].call.mustHold) rows = lookUpOnce(trees.rows, rowKeys, meter?.lookup());
      else rows = trees.rows.lookup(rowKeys, meter?.lookup());
    } catch (error) {
      // Thrown here, it would leave a failure to read the marks with nobody to hear it.
      rows = Promise.reject(error);
    }
    if (marks instanceof Promise || rows instanceof Promise) [marks, rows] = await Promise.all([marks, rows]);
    this.#storedMarks = marks;
    this.#storedRows = rows;
    // Small calls on large rows leave much garbage, and nothing else on their way would have it collected.
    if (bytesOf(rows) + bytesOf(marks) > LARGE_BYTES) collectIfWorthwhile();
    if (!keyed) return;
    const ids = metadata.autoIncrement < 0 ? [] : await sequenceOf(blobs).take(idsNeeded(this.shares, rows));
    this.#rows = new RowDraft(this.time, ids);
  }

  /** Of the changes so far to a primary-key table. */
  get changeBytes(): number {
    return this.#rows?.changelog.bytes ?? 0;
  }

  /** Of those changes, and of the marks that it has found or made, which may hold returned rows. */
  get heldBytes(): number {
    return this.changeBytes + this.#markBytes;
  }

  /** The mark that the share's idempotency key has left here, in an earlier commit or in this draft. */
  markOf(nth: number): ByteString | undefined {
    const { mark } = this.shares[nth].call;
    if (!mark) return undefined;
    const found = this.#storedMarks[this.#markPlaces[nth]] ?? this.#marks?.get(mark.key);
    this.#markBytes += found?.length ?? 0;
    return found;
  }

  /** A rollback does not take it out again. */
  addMark(key: ByteString, value: ByteString): void {
    (this.#marks ??= new Map()).set(key, value);
    this.#markBytes += value.length;
  }

  /** Applies a share whole, or throws and leaves the draft as it was. */
  apply(nth: number): Applied {
    const share = this.shares[nth];
    if (this.#rows) return this.#rows.apply(share, this.#storedRows, this.#firstRows[nth]);
    if (shareBytes(share) > BODY_BYTES_MAX) throw changesTooLarge();
    this.#appended.push(share);
    return { kind: "applied", changed: share.rows.length, skipped: NONE_SKIPPED, outcomes: undefined };
  }

  savepoint(): Savepoint {
    return { rows: this.#rows?.size, appended: this.#appended.length };
  }

  rollBack({ rows, appended }: Savepoint): void {
    this.#rows?.truncate(rows!);
    this.#appended.length = appended;
  }

  /** Whether the shares so far would store nothing. */
  get isEmpty(): boolean {
    return this.#appended.length === 0 && !this.#rows?.puts.keys.length && !this.#marks;
  }

  /** Call it once. Each entry has about `pieceBytes` at most, and a log table's `pieceRows`. */
  finish(pieceBytes: number, pieceRows?: number): DraftedAppend {
    const { metadata, blobs, codecs: { indexer } } = this.#state;
    const rows = this.#rows;
    const marks = this.#marks;
    if (metadata.autoIncrement >= 0) sequenceOf(blobs).giveBack(rows!.ids);
    if (this.isEmpty) return { puts: NO_PAIRS };
    if (this.heldBytes > LARGE_BYTES) collectIfWorthwhile();
    const append: Append = {
      pieces: rows ? rows.changelog.toPieces(pieceBytes) : logPieces(this.#appended, pieceBytes, pieceRows),
      marks: marks ? { keys: [...marks.keys()], values: [...marks.values()] } : NO_PAIRS,
      tombstones: metadata.version < 0 ? NO_PAIRS : rows!.tombstones,
      rows: rows ? rowsAddedBy(rows.changelog.ops) : 0,
      time: this.time,
    };
    return { append, puts: rows?.puts ?? NO_PAIRS, changes: indexer && [rows!.changelog] };
  }
}
