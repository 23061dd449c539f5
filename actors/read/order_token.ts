// The `next` of a page in some order. It holds the last row's cells in that order, and names no index, so it outlasts
// rescales, renames, and indexes that are added or dropped.
import type { ByteString } from "../../storage/byte_string.ts";
import type { ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import { KeyCodec } from "../../storage/codec/sort_keys.ts";
import { expired, type FreshetError, invalid } from "../../storage/errors.ts";
import { sortedPart } from "../../storage/runs/index_keys.ts";
import type { Order } from "../../storage/query/order.ts";
import type { Cell, Column } from "../../storage/schema/types.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";

export interface OrderToken {
  readonly table: string;
  readonly reverse: boolean;
  /** Whether the order was an index's own. */
  readonly isImplied: boolean;
  readonly entries: readonly { readonly id: number; readonly descending: boolean }[];
  readonly cells: ByteString;
}

function codecOf({ entries }: Order): KeyCodec {
  return new KeyCodec(entries.map(({ column }) => sortedPart(column)));
}

export function ofAnotherScan(): FreshetError {
  const mend = "Pass the same orderBy and reverse for every page.";
  return invalid(`Cannot scan after that page: it came in another order. ${mend}`, { option: "after" });
}

export function orderToken(
  { table, reverse, isImplied }: Pick<OrderToken, "table" | "reverse" | "isImplied">,
  order: Order,
  cells: readonly Cell[],
): OrderToken {
  const entries = order.entries.map(({ column: { id }, descending }) => ({ id, descending }));
  return { table, reverse, isImplied, entries, cells: codecOf(order).encode(cells) };
}

export function writeOrderToken(
  out: ByteWriter,
  { table, reverse, isImplied, entries, cells }: OrderToken,
): ByteWriter {
  out.sized(table).byte(Number(reverse)).byte(Number(isImplied)).count(entries.length);
  for (const { id, descending } of entries) out.int32(id).byte(Number(descending));
  return out.sized(cells);
}

export function readOrderToken(reader: ByteReader): OrderToken {
  return {
    table: reader.sized(),
    reverse: reader.byte() === 1,
    isImplied: reader.byte() === 1,
    entries: reader.list(() => ({ id: reader.int32(), descending: reader.byte() === 1 })),
    cells: reader.sized(),
  };
}

/** The columns that its rows were ordered by. */
export function entriesIn({ entries }: OrderToken, metadata: TableMetadata): Column[] {
  if (entries.length === 0 || entries.length > metadata.columns.length) throw ofAnotherScan();
  return entries.map(({ id }) => {
    const column = metadata.columns[metadata.indexOfId(id)];
    if (!column) {
      throw expired("a column that the earlier page was ordered by has been dropped", "Start the scan again.");
    }
    if (column.type.kind === "json") throw ofAnotherScan();
    return column;
  });
}

/** The last row's cells, provided that the token is of that order. */
export function cellsIn(token: OrderToken, order: Order): Cell[] {
  const isSameOrder = token.entries.length === order.entries.length &&
    order.entries.every(({ column, descending }, nth) =>
      token.entries[nth].id === column.id && token.entries[nth].descending === descending
    );
  try {
    const codec = codecOf(order);
    const cells = isSameOrder ? codec.decode(token.cells) : undefined;
    const fits = cells?.every((cell, nth) => cell !== null || order.entries[nth].column.nullable);
    if (cells && fits && codec.encode(cells) === token.cells) return cells;
  } catch {
    // Its cells are not of the order's types.
  }
  throw ofAnotherScan();
}
