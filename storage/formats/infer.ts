// A table's columns from a source. All of a text source is read, so that its last row fits as well as its first.
import { invalid } from "../errors.ts";
import { arrowColumnar } from "./arrow/objects.ts";
import { inferFields } from "./column_choice.ts";
import { checkedNames, inferFiles } from "./files/infer.ts";
import { isFileList } from "./files/file_list.ts";
import type { InferOptions, InferredColumns } from "./infer_types.ts";
import { groupsOf } from "./iterable_in.ts";
import { RowEvidence } from "./json/infer.ts";
import { checkOptions } from "./options.ts";
import { isArrow, isByteSource } from "./source.ts";
import type { Source } from "./source_types.ts";

async function ofGroups(groups: AsyncIterable<object>, options: InferOptions): Promise<InferredColumns> {
  const evidence = new RowEvidence(options);
  for await (const group of groups) {
    if (isArrow(group)) return inferFields(arrowColumnar(group), options);
    evidence.add(group as unknown[]);
  }
  return evidence.columns();
}

/**
 * A definition's `columns`, under their names after `rename`. Those of Arrow and Parquet are nullable as their schema
 * says, and all others are, since a later file may have gaps. A stream or an iterator is used up.
 */
export async function inferColumns(source: Source, options: InferOptions = {}): Promise<Record<string, string>> {
  checkOptions(options);
  const columns = isByteSource(source) || isFileList(source)
    ? await inferFiles(source, options)
    : await ofGroups(groupsOf(source), options);
  if (columns.length === 0) {
    throw invalid("Cannot infer columns from a source that names none. Create the table first.");
  }
  return Object.fromEntries(checkedNames(columns));
}
