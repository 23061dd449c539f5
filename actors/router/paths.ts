// Finds each row's partition without building a key for it: the values lead through nested maps to whatever was made
// for that physical path the first time.
import { PackedRows } from "../../storage/codec/packed_rows.ts";
import { atRow } from "../../storage/errors.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import type { PartitionSpec } from "../../storage/schema/partition_spec.ts";
import { checkPartitionSize } from "../../storage/schema/row_size.ts";
import { transformer } from "../../storage/schema/transforms.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { type PartitionId, partitionId } from "../metadata/partitions.ts";
import { groupBy, type Groups } from "./assigners.ts";

type PathNode = Map<Cell, unknown>;

export function allRows(length: number): number[] {
  const rows = new Array<number>(length);
  for (let row = 0; row < length; row++) rows[row] = row;
  return rows;
}

/** The physical paths of one spec of one table, each with a `T`. */
export class Paths<T> {
  count = 0;
  readonly #sources: number[];
  readonly #transforms: ((cell: Cell) => Cell)[];
  readonly #root: PathNode = new Map();
  #only: T | undefined;

  constructor(
    private readonly metadata: TableMetadata,
    private readonly spec: PartitionSpec,
    private make: (id: PartitionId) => T,
  ) {
    this.#sources = spec.fields.map((field) => metadata.indexOfId(field.sourceId));
    this.#transforms = spec.fields.map((field) => transformer(field.transform, field.sourceType));
  }

  /** Those `rows` of `bound`, by partition, in order within each. */
  split(bound: BoundRows, rows: readonly number[]): Groups<T> {
    if (this.#sources.length === 0) {
      this.#only ??= this.#make(bound, 0);
      return [[this.#only, rows]];
    }
    if (!(bound instanceof PackedRows)) return groupBy(rows, (row) => this.#find(bound, row));
    const paths: T[] = [];
    for (const [unpacked, slice] of bound.someColumns(rows, this.metadata.columns, this.#sources)) {
      for (let nth = 0; nth < slice.length; nth++) paths.push(this.#find(unpacked, nth, slice[nth]));
    }
    return groupBy(rows, (_, nth) => paths[nth]);
  }

  #cell(bound: BoundRows, row: number, field: number): Cell {
    const cell = bound.columns[this.#sources[field]][row] ?? null;
    return cell === null ? null : this.#transforms[field](cell);
  }

  #find(bound: BoundRows, row: number, rowInCall = row): T {
    let node: unknown = this.#root;
    for (let field = 0; node !== undefined && field < this.#sources.length; field++) {
      node = (node as PathNode).get(this.#cell(bound, row, field));
    }
    return node as T | undefined ?? this.#make(bound, row, rowInCall);
  }

  #make(bound: BoundRows, row: number, rowInCall = row): T {
    // Cloned, so that a path does not keep alive the body that its text was sliced from.
    const cells = structuredClone(this.#sources.map((_, field) => this.#cell(bound, row, field)));
    try {
      checkPartitionSize(this.spec.fields, cells);
    } catch (error) {
      throw atRow(error, rowInCall);
    }
    const path = this.make(partitionId(this.spec, cells));
    let node = this.#root;
    for (const cell of cells.slice(0, -1)) {
      if (!node.has(cell)) node.set(cell, new Map());
      node = node.get(cell) as PathNode;
    }
    if (cells.length > 0) node.set(cells[cells.length - 1], path);
    this.count++;
    return path;
  }
}
