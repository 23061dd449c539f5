// Parquet's lists, maps and structs as JSON text, put together from the levels of their leaves.
import { appendItem, type CellAt, mapMember } from "../columnar.ts";
import { nestedTextWriter } from "../durations.ts";
import { BadValue } from "../scalars.ts";
import type { Leaf, LeafReader } from "./pages.ts";
import type { ParquetField } from "./schema.ts";

type ReaderOf = (leaf: Leaf) => LeafReader;
/** Takes the entries of one value from every leaf below it. */
type NextText = () => string;

function isRepeated(field: ParquetField): boolean {
  return field.element.repetition_type === "REPEATED";
}

export function isFlat(field: ParquetField): boolean {
  return field.children.length === 0 && !isRepeated(field);
}

/** Gives `absent` where `field` is not there, and `present` elsewhere. */
function ifPresent(field: ParquetField, readerOf: ReaderOf, absent: string, present: NextText): NextText {
  const readers = field.leaves!.map(readerOf);
  return () => {
    if (readers[0].definition() >= field.definition) return present();
    for (const reader of readers) reader.skip();
    return absent;
  };
}

function repeats(field: ParquetField, readerOf: ReaderOf, brackets: "[]" | "{}", item: NextText): NextText {
  const first = readerOf(field.leaves![0]);
  return ifPresent(field, readerOf, brackets, () => {
    let text = "";
    do text = appendItem(text, item()); while (first.repetition() === field.repetition);
    return brackets[0] + text + brackets[1];
  });
}

/** The value of a field that is known to be there. */
function content(field: ParquetField, readerOf: ReaderOf): NextText {
  const { annotation, children } = field;
  if (children.length === 0) {
    const reader = readerOf(field.leaves![0]);
    const write = nestedTextWriter(reader.leaf.scalar.type, reader.leaf.durationUnit);
    return () => write(reader.take());
  }
  const inner = children.length === 1 && isRepeated(children[0]) ? children[0] : undefined;
  if (inner !== undefined && annotation === "LIST") {
    // Older writers repeat the item itself, and give it one of these names if it is a struct of one field.
    const { name } = inner.element;
    const wrapsItem = inner.children.length === 1 && name !== "array" && name !== `${field.element.name}_tuple`;
    return repeats(inner, readerOf, "[]", wrapsItem ? value(inner.children[0], readerOf) : content(inner, readerOf));
  }
  if (inner?.children.length === 2 && annotation?.startsWith("MAP")) {
    const [key, entry] = inner.children.map((child) => value(child, readerOf));
    return repeats(inner, readerOf, "{}", () => mapMember(key(), entry()));
  }
  const members = children.map((child) => ({
    label: `${JSON.stringify(child.element.name)}:`,
    next: value(child, readerOf),
  }));
  return () => `{${members.reduce((text, { label, next }) => appendItem(text, label + next()), "")}}`;
}

function value(field: ParquetField, readerOf: ReaderOf): NextText {
  const present = content(field, readerOf);
  if (isRepeated(field)) return repeats(field, readerOf, "[]", present);
  return field.element.repetition_type === "REQUIRED" ? present : ifPresent(field, readerOf, "null", present);
}

/** Reads a top-level field that is not flat, row after row. */
export function nestedCells(field: ParquetField, readerOf: ReaderOf): CellAt {
  const next = value(field, readerOf);
  const readers = field.leaves!.map(readerOf);
  return (row) => {
    const isInside = (reader: LeafReader): boolean => reader.rowsBegun <= row || reader.repetition() > 0;
    let text: string;
    try {
      text = next();
    } catch (error) {
      if (error instanceof BadValue) { for (const reader of readers) while (isInside(reader)) reader.skip(); }
      throw error;
    }
    if (readers.some((reader) => isInside(reader) || reader.rowsBegun > row + 1)) {
      throw new RangeError("the parts of a nested value disagree");
    }
    return text === "null" ? null : text;
  };
}
