// Reads a file and checks its rows as an import would, storing nothing. Checks that need a stored row are not made.
import type { ImportOptions, ImportProgress } from "../../../actors/api/types.ts";
import { allRows, Paths } from "../../../actors/router/paths.ts";
import { markKey } from "../../../actors/write/check.ts";
import { FreshetError } from "../../../storage/errors.ts";
import { inSource, placeOf } from "../../../storage/formats/chunks.ts";
import { readSource } from "../../../storage/formats/read.ts";
import type { ReaderOptions, Source } from "../../../storage/formats/source_types.ts";
import { checkOperation } from "../../../storage/merge/merge.ts";
import { Batch, type Rows, type WriteOp } from "../../../storage/schema/batch.ts";
import { bindRows } from "../../../storage/schema/bind.ts";
import { parseDefinition } from "../../../storage/schema/definition.ts";
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import { toRows } from "../../../storage/schema/rows.ts";
import { TableMetadata } from "../../../storage/table/table_metadata.ts";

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

function failureOf(metadata: TableMetadata, op: WriteOp, rows: Rows): FreshetError | undefined {
  try {
    new Paths(metadata, metadata.defaultSpec, () => true).split(bindRows(metadata, op, rows), allRows(rows.length));
  } catch (error) {
    if (error instanceof FreshetError) return error;
    throw error;
  }
}

interface CheckedBatch extends ImportProgress {
  /** Whether it is from a file inside the source, which is then a folder, a list or an archive. */
  readonly isOfInnerFile: boolean;
}

/** Says how far it has come after each batch that an import would store. With no `onReject`, a bad row is thrown. */
export async function* checkBatches(
  definition: TableDefinition,
  source: Source,
  options: ImportOptions & ReaderOptions,
): AsyncGenerator<CheckedBatch> {
  const metadata = checkedMetadata(definition);
  const op = checkedOp(metadata, options.op);
  markKey(options.idempotencyKey);
  const total = { rows: 0, rejected: 0 };
  for await (const chunk of readSource(source, metadata.columns, options)) {
    options.signal?.throwIfAborted();
    const { rows, rejected, fraction } = chunk;
    total.rows += rows.length + rejected;
    total.rejected += rejected;
    const suspects = rows.length > 0 && failureOf(metadata, op, rows) ? rows.length : 0;
    for (let index = 0; index < suspects; index++) {
      const one = rows.slice(index, index + 1);
      const failure = failureOf(metadata, op, one);
      if (!failure) continue;
      const error = inSource(failure, chunk, [index]) as FreshetError;
      if (options.onReject === undefined) throw error;
      const [data] = one instanceof Batch ? toRows(one) : one;
      await options.onReject({ ...placeOf(chunk, index), data, error });
      total.rejected++;
    }
    yield { ...total, fraction, isOfInnerFile: chunk.file !== undefined };
  }
}
