// A table's columns from a source. All of a text source is read, so that its last row fits as well as its first.
import { invalid } from "../errors.ts";
import { COLUMNS_MAX } from "../limits.ts";
import { typeName } from "../schema/types.ts";
import { arrowColumnar } from "./arrow/objects.ts";
import { SOURCE_LIMITS } from "./chunks.ts";
import { type Columnar, unreadableField } from "./columnar.ts";
import { inferCsv } from "./csv/infer.ts";
import { type InferredColumns, tooManyColumns } from "./infer_types.ts";
import { Input } from "./input.ts";
import { groupsOf } from "./iterable_in.ts";
import { inferJson, RowEvidence } from "./json/infer.ts";
import { namedTwice, renamed } from "./names.ts";
import { checkOptions, isArrow, isByteSource, openColumnar } from "./source.ts";
import type { Source, SourceOptions } from "./source_types.ts";

function ofFields({ fields }: Columnar, options: SourceOptions): InferredColumns {
  return fields.flatMap(({ name, type, nullable }): InferredColumns => {
    if (type !== undefined) return [[renamed(name, options), typeName(type) + (nullable ? "?" : "")]];
    if (options.ignoreUnknown) return [];
    throw unreadableField(name);
  });
}

async function ofGroups(groups: AsyncIterable<object>, options: SourceOptions): Promise<InferredColumns> {
  const evidence = new RowEvidence(options);
  for await (const group of groups) {
    if (isArrow(group)) return ofFields(arrowColumnar(group), options);
    evidence.add(group as unknown[]);
  }
  return evidence.columns();
}

async function columnsOf(source: Source, options: SourceOptions): Promise<InferredColumns> {
  if (!isByteSource(source)) return await ofGroups(groupsOf(source), options);
  await using input = await Input.open(source);
  const format = await input.format(options.format);
  if (format === "csv") return await inferCsv(input.reader, options);
  if (format === "json" || format === "ndjson") {
    return await inferJson(input.reader, format, options);
  }
  return ofFields(await openColumnar(input, format, SOURCE_LIMITS), options);
}

/**
 * A definition's `columns`, under their names after `rename`. Those of Arrow and Parquet are nullable as their schema
 * says, and all others are, since a later file may have gaps. A stream or an iterator is used up.
 */
export async function inferColumns(source: Source, options: SourceOptions = {}): Promise<Record<string, string>> {
  checkOptions(options);
  const columns = await columnsOf(source, options);
  if (columns.length === 0) {
    throw invalid("Cannot infer columns from a source that names none. Create the table first.");
  }
  if (columns.length > COLUMNS_MAX) throw tooManyColumns();
  const twice = columns.find(([name], index) => columns.findIndex(([other]) => other === name) < index);
  if (twice !== undefined) throw namedTwice(twice[0]);
  return Object.fromEntries(columns);
}
