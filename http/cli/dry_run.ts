// Reads a file and checks its rows as an import would, storing nothing. Checks that need a stored row are not made.
import type { ImportOptions, ImportProgress } from "../../actors/api/types.ts";
import { FreshetError } from "../../storage/errors.ts";
import { located, placeOf } from "../../storage/formats/chunks.ts";
import { readSource } from "../../storage/formats/read.ts";
import type { Rejection } from "../../storage/formats/source_types.ts";
import { checkOperation } from "../../storage/merge/merge.ts";
import { Batch, type Rows, type WriteOp } from "../../storage/schema/batch.ts";
import { bindRows } from "../../storage/schema/bind.ts";
import { parseDefinition } from "../../storage/schema/definition.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";

/** Refuses a definition that `createTable` would. A rollup's source has no bearing on the rows that it takes. */
export function checkedMetadata({ rollup: _rollup, ...definition }: TableDefinition): TableMetadata {
  return TableMetadata.create(parseDefinition(definition));
}

/** The op of an import, which is refused if the table does not take it. */
export function checkedOp(metadata: TableMetadata, asked: WriteOp | undefined): WriteOp {
  const op = asked ?? (metadata.primaryKey.length > 0 ? "upsert" : "append");
  checkOperation(metadata, op);
  return op;
}

export async function dryRun(
  definition: TableDefinition,
  path: string,
  options: ImportOptions & { onReject(rejection: Rejection): void | Promise<void> },
): Promise<ImportProgress> {
  const metadata = checkedMetadata(definition);
  const op = checkedOp(metadata, options.op);
  const failureOf = (rows: Rows): FreshetError | undefined => {
    try {
      bindRows(metadata, op, rows);
    } catch (error) {
      if (error instanceof FreshetError) return error;
      throw error;
    }
  };
  const total = { rows: 0, rejected: 0 };
  for await (const chunk of readSource(path, metadata.columns, options)) {
    options.signal?.throwIfAborted();
    const { rows, rejected, fraction } = chunk;
    total.rows += rows.length + rejected;
    total.rejected += rejected;
    const suspects = failureOf(rows) ? rows.length : 0;
    for (let index = 0; index < suspects; index++) {
      const one = rows.slice(index, index + 1);
      const error = failureOf(one);
      if (!error) continue;
      const place = placeOf(chunk, index);
      const [data] = one instanceof Batch ? toRows(one) : one;
      await options.onReject({ ...place, data, error: located(error, place) });
      total.rejected++;
    }
    options.onProgress?.({ ...total, fraction });
  }
  return total;
}
