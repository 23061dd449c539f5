// Checks a call that is too large to hold as cells. It is checked a chunk at a time, and each chunk is packed before
// the next is read. Nothing is stored until all have passed, and the fingerprint is the one that a small call would have.
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import { inWholeCall } from "../../storage/errors.ts";
import { checkOperation } from "../../storage/merge/merge.ts";
import { Pacer } from "../../storage/pacer.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import type { Column } from "../../storage/schema/types.ts";
import type { Context } from "../context.ts";
import type { TableState } from "../metadata/table_state.ts";
import { type Call, workingBytes } from "../tablet/share.ts";
import { checkRows, defaultOp, startFingerprint, type WriteRequest } from "./check.ts";

/** The rows of one call, read for the table's columns. They can be read only once. */
export class ChunkedRows {
  constructor(readonly read: (columns: readonly Column[]) => AsyncIterable<Rows>) {}
}

/** Slices whose cells take about `sliceBytes`, besides their text. */
export function* rowSlices(state: TableState, rows: Rows, sliceBytes: number): Generator<Rows> {
  const step = Math.ceil(sliceBytes / workingBytes(state, 1));
  for (let start = 0; start < rows.length; start += step) yield rows.slice(start, start + step);
}

class Packer {
  /** It has its mark once `finish` has run. */
  call: Call;
  readonly #rows: PackedRows;

  constructor(state: TableState, private readonly request: WriteRequest) {
    const op = request.op ?? defaultOp(state);
    const clear = checkOperation(state.metadata, op, request.columns);
    this.#rows = new PackedRows(state.metadata.columns, op === "patch" ? undefined : null);
    this.call = { state, op, rows: this.#rows, keys: [], clear, guard: request.guard, lenient: request.lenient };
  }

  /** Pauses after each slice of about `sliceBytes`. */
  *add(rows: Rows, sliceBytes: number): Generator<void> {
    const { state, op } = this.call;
    for (const slice of rowSlices(state, rows, sliceBytes)) {
      try {
        this.#rows.add(checkRows(state, op, slice));
      } catch (error) {
        throw inWholeCall(error, (row) => this.#rows.length + row);
      }
      yield;
    }
  }

  /** Pauses now and then. */
  *finish(): Generator<void> {
    const { mark: key, anyRows, callId } = this.request;
    if (key === undefined) return;
    const print = startFingerprint(this.call.state, this.call.op, this.call.clear);
    if (!anyRows) {
      yield* this.#rows.visitByColumn((column, row, cell) => print.cellAt(column, row, cell));
      print.word(this.#rows.length);
    }
    this.call = { ...this.call, mark: { key, fingerprint: print.toByteString(), callId } };
  }
}

/** For rows that the caller may reuse as soon as it has the write's promise. */
export function packAtOnce(state: TableState, rows: Rows, request: WriteRequest, sliceBytes: number): Call {
  const packer = new Packer(state, request);
  Array.from(packer.add(rows, sliceBytes));
  Array.from(packer.finish());
  return packer.call;
}

/** Lets the event loop turn meanwhile. */
export async function packChunks(
  state: TableState,
  input: ChunkedRows,
  request: WriteRequest,
  { host, tuning: { sliceBytes } }: Context,
): Promise<Call> {
  const packer = new Packer(state, request);
  const pacer = new Pacer(host);
  for await (const rows of input.read(state.metadata.columns)) {
    for (const _ of packer.add(rows, sliceBytes)) await pacer.pause();
  }
  for (const _ of packer.finish()) await pacer.pause();
  return packer.call;
}
