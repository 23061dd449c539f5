// A query's result as batches of Freshet's cells, which the encoders that `export` uses can write.
import { collectIfWorthwhile } from "../../../storage/garbage.ts";
import { Batch } from "../../../storage/schema/batch.ts";
import type { Column } from "../../../storage/schema/types.ts";
import type { DuckResult } from "./duckdb_types.ts";
import { explained } from "./failures.ts";
import { storedConverter } from "./stored_values.ts";
import { Converters } from "./values.ts";
import type { Workspace } from "./workspace.ts";

export interface QueryResult {
  /** Two may have the same name. */
  readonly columns: readonly Column[];
  /** DuckDB works on only as these are read. */
  readonly batches: AsyncIterable<Batch>;
}

/** Values are printed as text, or stored with their types in Parquet or Arrow. */
export type ResultUse = "printed" | "stored";

export function readResult({ duckdb, signal }: Workspace, result: DuckResult, use: ResultUse): QueryResult {
  const all = new Converters(duckdb);
  const converters = result.columnTypes().map((type) => {
    const stored = use === "stored" ? storedConverter(duckdb.DuckDBTypeId[type.typeId]) : undefined;
    return stored ?? all.of(type);
  });
  const columns = result.columnNames().map((name, index) => {
    return { id: index + 1, name, type: converters[index].type, nullable: true };
  });

  async function* batches(): AsyncGenerator<Batch> {
    try {
      while (true) {
        const chunk = await result.fetchChunk();
        signal.throwIfAborted();
        if (chunk === null || chunk.rowCount === 0) return;
        const vectors = columns.map((column, index) => {
          const { toCell } = converters[index];
          const cells = chunk.getColumnValues(index).map((value) => value === null ? null : toCell(value));
          return { ...column, cells };
        });
        yield new Batch(chunk.rowCount, vectors);
        collectIfWorthwhile();
      }
    } catch (error) {
      throw explained(error);
    } finally {
      result.closeSync();
    }
  }
  return { columns, batches: batches() };
}
