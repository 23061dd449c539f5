// The nodes of a value tree, and their stored form.
import type { ByteReader, ByteWriter } from "../codec/bytes.ts";
import type { Cell, ColumnType, Integer } from "../schema/types.ts";
import { compareCells } from "../schema/values.ts";

/** Distinct values in rising order, none of them null, and a count for each that is not 0. */
export interface CountedValues {
  readonly values: Cell[];
  readonly counts: number[];
}

/** For each child: its least value, the sum of its counts, its greatest value and its id. */
export interface InnerNode extends CountedValues {
  readonly highs: Cell[];
  readonly children: number[];
}

export type ValueNode = (CountedValues & { readonly children?: undefined }) | InnerNode;

/** How the values of one type are ordered and stored. */
export interface ValueForm {
  readonly compare: (a: Cell, b: Cell) => number;
  write(out: ByteWriter, value: Cell): void;
  read(reader: ByteReader): Cell;
}

/** Neither is 0, since a tree's value that starts with 0 is taken for a tombstone. */
const [LEAF, INNER] = [1, 2];

export function valueFormOf(type: ColumnType): ValueForm {
  const compare = compareCells(type);
  switch (type.kind) {
    case "boolean":
      return { compare, write: (out, value) => out.byte(Number(value)), read: (reader) => reader.byte() === 1 };
    case "float32":
    case "float64":
      return { compare, write: (out, value) => out.float64(value as number), read: (reader) => reader.float64() };
    case "string":
      return { compare, write: (out, value) => out.text(value as string), read: (reader) => reader.text() };
    case "bytes":
      return { compare, write: (out, value) => out.sized(value as string), read: (reader) => reader.sized() };
    default:
      return { compare, write: (out, value) => out.integer(value as Integer), read: (reader) => reader.integer() };
  }
}

export function noValues(): CountedValues {
  return { values: [], counts: [] };
}

export function negated({ values, counts }: CountedValues): CountedValues {
  return { values, counts: counts.map((count) => -count) };
}

export function noChildren(): InnerNode {
  return { values: [], counts: [], highs: [], children: [] };
}

export function writeNode(out: ByteWriter, node: ValueNode, { write }: ValueForm): void {
  const { values, counts } = node;
  out.byte(node.children ? INNER : LEAF).count(values.length);
  for (let entry = 0; entry < values.length; entry++) {
    write(out, values[entry]);
    out.count(counts[entry]);
    if (!node.children) continue;
    write(out, node.highs[entry]);
    out.count(node.children[entry]);
  }
}

export function readNode(reader: ByteReader, { read }: ValueForm): ValueNode {
  const isInner = reader.byte() === INNER;
  const node = (isInner ? noChildren() : noValues()) as ValueNode;
  for (let left = reader.count(); left > 0; left--) {
    node.values.push(read(reader));
    node.counts.push(reader.count());
    if (!node.children) continue;
    node.highs.push(read(reader));
    node.children.push(reader.count());
  }
  return node;
}
