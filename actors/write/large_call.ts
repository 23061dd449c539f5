// Checks a call that is too large to hold as cells. It is checked a chunk at a time, and each chunk is packed before
// the next is read. Nothing is stored until all have passed, and the fingerprint is the one that a small call would have.
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import { inWholeCall } from "../../storage/errors.ts";
import { Pacer } from "../../storage/pacer.ts";
import type { Rows } from "../../storage/schema/batch.ts";
import type { Column } from "../../storage/schema/types.ts";
import type { Context } from "../context.ts";
import type { TableState } from "../metadata/table_state.ts";
import { Fingerprint } from "../tablet/marks.ts";
import { type Call, workingBytes } from "../tablet/share.ts";
import {
  callMark,
  checkRequest,
  checkReturnedRows,
  checkRows,
  type Operation,
  printOperation,
  type WriteRequest,
} from "./check.ts";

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
  readonly #operation: Operation;
  readonly #rows: PackedRows;

  constructor(state: TableState, private readonly request: WriteRequest) {
    const operation = checkRequest(state, request);
    this.#operation = operation;
    this.#rows = new PackedRows(state.metadata.columns, operation.op === "patch" ? undefined : null);
    const { guard, lenient, removal } = request;
    this.call = { ...operation, state, rows: this.#rows, keys: [], guard, lenient, removal };
  }

  /** Pauses after each slice of about `sliceBytes`. */
  *add(rows: Rows, sliceBytes: number): Generator<void> {
    const { state } = this.call;
    checkReturnedRows(this.call, this.#rows.length + rows.length);
    for (const slice of rowSlices(state, rows, sliceBytes)) {
      try {
        this.#rows.add(checkRows(state, this.#operation, slice, this.request.scope));
      } catch (error) {
        throw inWholeCall(error, (row) => this.#rows.length + row);
      }
      yield;
    }
  }

  /** Pauses now and then. */
  *finish(): Generator<void> {
    if (this.request.mark === undefined) return;
    const print = printOperation(new Fingerprint(), this.call);
    if (!this.request.anyRows) {
      yield* this.#rows.visitByColumn((column, row, cell) => print.cellAt(column, row, cell));
      print.word(this.#rows.length);
    }
    this.call = { ...this.call, mark: callMark(this.request, print) };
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
