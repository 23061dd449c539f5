// Decides one bucket's share of a packed call, a slice at a time, so that memory holds a slice and not the share.
//
// Each slice is merged as a small share would be. Its changes are staged as log entries, and the values that it sets go
// to a private tree, in which later slices find them. Nothing can be seen until one commit appends all the entries, so
// the share is still applied whole or not at all. A private tree that outgrows memory is staged as runs, which the
// bucket publishes after that commit in place of filling its buffer. The same goes for its index entries.
import type { ByteString } from "../../storage/byte_string.ts";
import type { CompressionEstimate } from "../../storage/codec/compression.ts";
import { type PackedRows, slotBytes } from "../../storage/codec/packed_rows.ts";
import { hasCode, inWholeCall } from "../../storage/errors.ts";
import { randomId } from "../../storage/host.ts";
import { Stage } from "../../storage/kv/blobs.ts";
import { BODY_BYTES_MAX } from "../../storage/limits.ts";
import { Pacer } from "../../storage/pacer.ts";
import type { Pairs } from "../../storage/runs/block.ts";
import type { RowChanges } from "../../storage/runs/index_keys.ts";
import { joinPairs } from "../../storage/runs/merge.ts";
import { writeRun } from "../../storage/runs/run_writer.ts";
import type { Context } from "../context.ts";
import type { Append, StagedEntry } from "../wal/append.ts";
import { encodeBody, NO_PAIRS, type Piece } from "../wal/entry.ts";
import { Changelog, rowsAddedBy } from "./changelog.ts";
import type { Decision } from "./decide.ts";
import { changesTooLarge } from "./draft.ts";
import { logPieces, pieceRowsFor } from "./log_draft.ts";
import { encodeShareMark, repeatResult } from "./marks.ts";
import type { RowOutcomes } from "./outcomes.ts";
import { PrivateTree } from "./private_tree.ts";
import { type Applied, newOutcomes, type Share, shareBytes, type Skipped, workingBytes } from "./share.ts";
import { StagedIndexes } from "./staged_indexes.ts";
import type { Trees } from "./trees.ts";

export class LargeShare {
  readonly #commit: string;
  readonly #entryStage: Stage;
  readonly #entries: StagedEntry[] = [];
  readonly #estimates = new Map<number, CompressionEstimate>();
  readonly #runStage: Stage;
  readonly #tree: PrivateTree;
  /** Undefined too once it has met a row that is newer than the call's state, whose commit is bound to be refused. */
  #indexes: StagedIndexes | undefined;
  /** Until a run is staged: the changes, for the tablet to index, and the bytes of their rows before. */
  #unstaged: { readonly changes: RowChanges[]; bytes: number } | undefined = { changes: [], bytes: 0 };
  /** What has yet to be staged: a log table's pieces, or a primary-key table's changes and versioned tombstones. */
  #pieces: Piece[] = [];
  #changelog = new Changelog();
  readonly #tombstones = new Map<ByteString, ByteString>();
  #changed = 0;
  #expired = 0;
  #changeBytes = 0;
  #rowsAdded = 0;
  readonly #skipped: Skipped[] = [];
  readonly #outcomes: RowOutcomes | undefined;

  constructor(
    private readonly context: Context,
    private readonly trees: Trees,
    private readonly share: Share,
    private readonly time: number,
  ) {
    this.#commit = randomId(context.host);
    this.#outcomes = newOutcomes(share.call);
    this.#entryStage = new Stage(share.call.state.blobs);
    this.#runStage = new Stage(share.call.state.blobs);
    this.#tree = new PrivateTree(context, share.call.state.blobs, (keys) => trees.rows.lookup(keys));
    const { indexer } = share.call.state.codecs;
    this.#indexes = indexer && new StagedIndexes(context, indexer);
  }

  /** Call it once. */
  async decide(): Promise<Decision> {
    const { call } = this.share;
    const [seen] = call.mark ? await this.trees.marks.lookup([call.mark.key]) : [];
    if (seen) return { results: [repeatResult(call.mark!, seen)], puts: NO_PAIRS };
    try {
      await this.#takeSlices();
    } catch (error) {
      if (!hasCode(error, "invalid") && !hasCode(error, "too_large")) throw error;
      return { results: [{ kind: "failed", error }], puts: NO_PAIRS };
    }
    return await this.#conclude();
  }

  async #takeSlices(): Promise<void> {
    const { call, rows } = this.share;
    const { keyed, metadata, codecs } = call.state;
    const { host, tuning } = this.context;
    if (!keyed && shareBytes(this.share) > BODY_BYTES_MAX) throw changesTooLarge();
    const packed = call.rows as PackedRows;
    const pacer = new Pacer(host);
    for (const slice of packed.slices(rows, workingBytes(call.state, 1), tuning.sliceBytes)) {
      await this.#makeRoom();
      await pacer.pause();
      const bound = packed.unpack(slice, metadata.columns);
      const keyColumns = metadata.primaryKey.map((index) => bound.columns[index]);
      const keys = keyed ? codecs.primaryKey.encodeColumns(keyColumns, bound.length) : [];
      const returning = call.returning && ((row: number, bytes: number) => call.returning!(slice[row], bytes));
      const part: Share = { call: { ...call, rows: bound, keys, returning }, rows: slice.map((_, nth) => nth) };
      if (keyed) await this.#merge(part, slice);
      else {
        this.#pieces = logPieces([part], tuning.entryBytes, pieceRowsFor([this.share]));
        this.#changed += slice.length;
      }
    }
  }

  /** `slice` has the index in the call of each row of `part`. */
  async #merge(part: Share, slice: readonly number[]): Promise<void> {
    const changelog = this.#changelog;
    const before = { length: changelog.length, bytes: changelog.bytes };
    const { draft, applied } = await this.#tree.merge(part, this.time, changelog).catch(
      (error) => {
        throw inWholeCall(error, (row) => slice[row]);
      },
    );
    const { changed, expired = 0, skipped, outcomes } = applied;
    for (const { row, error } of skipped) this.#skipped.push({ row: slice[row], error });
    for (const row of outcomes?.unchanged ?? []) this.#outcomes!.unchanged.push(slice[row]);
    for (const [row, value] of outcomes?.returned ?? []) this.#outcomes!.returned!.push([slice[row], value]);
    this.#changed += changed;
    this.#expired += expired;
    this.#changeBytes += changelog.bytes - before.bytes;
    if (this.#changeBytes > BODY_BYTES_MAX) throw changesTooLarge();
    this.#index(before.length);
    if (part.call.state.metadata.version < 0) return;
    // An entry's tombstones apply after its rows, so one that a later row has replaced must not be among them.
    for (const key of draft.puts.keys) this.#tombstones.delete(key);
    const { keys, values } = draft.tombstones;
    keys.forEach((key, index) => this.#tombstones.set(key, values[index]));
  }

  /** Indexes the changelog from that change on. */
  #index(start: number): void {
    if (!this.#indexes) return;
    const { keys, befores, afters } = this.#changelog;
    const changes = { keys: keys.slice(start), befores: befores.slice(start), afters: afters.slice(start) };
    if (!this.#indexes.add(changes, this.share.call.state.codecs.indexer!)) this.#indexes = undefined;
    if (!this.#unstaged) return;
    this.#unstaged.changes.push(changes);
    for (const before of changes.befores) this.#unstaged.bytes += before.length;
  }

  /** Stages what the slices so far have left in memory, if that is enough to be worth it. */
  async #makeRoom(): Promise<void> {
    const { entryBytes, sliceBytes } = this.context.tuning;
    if (this.#pieces.length > 0 || this.#changelog.bytes + slotBytes(this.#tombstones.size, 2) >= entryBytes) {
      const { pieces, tombstones } = this.#takeChanges();
      for (const piece of pieces) await this.#stageEntry(piece, piece === pieces.at(-1) ? tombstones : NO_PAIRS);
    }
    const indexBytes = (this.#indexes?.memoryBytes ?? 0) + (this.#unstaged?.bytes ?? 0);
    if (this.#tree.memoryBytes + indexBytes >= 2 * sliceBytes) await this.#stageRun();
  }

  #takeChanges(): Pick<Append, "pieces" | "tombstones"> {
    const { keyed } = this.share.call.state;
    const pieces = keyed ? this.#changelog.toPieces(this.context.tuning.entryBytes) : this.#pieces;
    const tombstones = { keys: [...this.#tombstones.keys()], values: [...this.#tombstones.values()] };
    this.#rowsAdded += rowsAddedBy(this.#changelog.ops);
    this.#pieces = [];
    this.#changelog = new Changelog();
    this.#tombstones.clear();
    return { pieces, tombstones };
  }

  async #stageEntry(piece: Piece, tombstones: Pairs): Promise<void> {
    const stage = this.#entryStage;
    const note = { commit: this.#commit, count: piece.length, marks: NO_PAIRS, tombstones };
    const { body, plainBytes } = encodeBody([note], piece, this.#estimates, this.context.tuning.compressBytes);
    const { length: count, bounds } = piece;
    this.#entries.push({ blob: stage.addBlob(body), count, bytes: body.length, plainBytes, bounds });
    if (stage.full) await stage.spill();
  }

  async #stageRun(): Promise<void> {
    this.#unstaged = undefined;
    await this.#tree.stageRun(this.#runStage);
    await this.#indexes?.stageRuns(this.#runStage);
    await this.#runStage.spill();
  }

  async #conclude(): Promise<Decision> {
    const { time, context: { cache, tuning: { blockBytes } } } = this;
    const { mark } = this.share.call;
    const applied: Applied = {
      kind: "applied",
      changed: this.#changed,
      expired: this.#expired,
      skipped: this.#skipped,
      outcomes: this.#outcomes,
    };
    const results = [applied];
    if (this.#changed === 0 && this.#tree.memoryBytes === 0 && this.#tree.runs.length === 0 && !mark) {
      return { results, puts: NO_PAIRS };
    }
    const marks = mark ? { keys: [mark.key], values: [encodeShareMark(mark, time, applied)] } : NO_PAIRS;
    const staged = { commit: this.#commit, stage: this.#entryStage, entries: this.#entries };
    const rest = this.#takeChanges();
    const append: Append = { ...rest, marks, rows: this.#rowsAdded, time, staged };
    if (this.#tree.runs.length === 0) {
      const changes = this.#indexes && this.#unstaged?.changes;
      return { results, append, puts: joinPairs(this.#tree.buffered()), changes };
    }
    await this.#stageRun();
    const markRun = await writeRun(this.#runStage, [marks], { blockBytes, cache });
    const byTree = { rows: this.#tree.runs, marks: markRun ? [markRun] : [], indexes: this.#indexes };
    return { results, append, puts: NO_PAIRS, runs: { stage: this.#runStage, byTree } };
  }
}
