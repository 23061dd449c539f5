// Runs a query, having first given DuckDB the tables that it needs.
//
// DuckDB alone reads the SQL. It is asked to prepare the query, and each table that it says is missing is declared,
// empty, until none is. Its plan then says which columns to copy in. Its own `getTableNames` is of no use here: that
// binds against made-up columns, and so finds no table at all in `a JOIN b USING (id)`.
import type { Database, ReadOptions } from "../../../actors/api/types.ts";
import { invalid } from "../../../storage/errors.ts";
import type { DuckConnection, DuckResult, DuckStatement } from "./duckdb_types.ts";
import { explained, missingTable } from "./failures.ts";
import { planOf } from "./plan.ts";
import { checkBindsAsSubquery, checkSyntax } from "./read_only.ts";
import { type QueryResult, readResult, type ResultUse } from "./result.ts";
import { SqlTables } from "./tables.ts";
import type { Workspace } from "./workspace.ts";

/** Tries again for as long as it fails for want of a table that can be declared. */
async function prepareWithTables(connection: DuckConnection, tables: SqlTables, query: string): Promise<DuckStatement> {
  const declared = new Set<string>();
  while (true) {
    try {
      return await connection.prepare(query);
    } catch (error) {
      const spelling = missingTable(error);
      // A name that is missed twice is in another schema, as in `temp.orders`.
      if (spelling === undefined || declared.has(spelling)) throw error;
      declared.add(spelling);
      await tables.declare(spelling);
    }
  }
}

async function copyNeededRows({ connection }: Workspace, tables: SqlTables, query: string): Promise<void> {
  const plan = await planOf(connection, query);
  for (const table of tables.declared()) {
    const positions = plan?.scans.get(table.name);
    if (plan === undefined || positions !== undefined) await tables.fill(table, positions);
  }
  if (plan === undefined || plan.listsTables) await tables.declareAll();
}

async function start(workspace: Workspace, db: Database, query: string, reading: ReadOptions): Promise<DuckResult> {
  const { connection, signal } = workspace;
  await checkSyntax(connection, query);
  const tables = await SqlTables.open(workspace, db, query, reading);
  const statement = await prepareWithTables(connection, tables, query);
  const hasParameters = statement.parameterCount > 0;
  statement.destroySync();
  if (hasParameters) throw invalid("Cannot run a query with parameters, such as $1 or ?. Write their values in it.");
  await checkBindsAsSubquery(connection, query);
  await copyNeededRows(workspace, tables, query);
  signal.throwIfAborted();
  return await connection.stream(query);
}

export async function runQuery(
  workspace: Workspace,
  db: Database,
  query: string,
  reading: ReadOptions,
  use: ResultUse = "printed",
): Promise<QueryResult> {
  try {
    return readResult(workspace, await start(workspace, db, query, reading), use);
  } catch (error) {
    throw explained(error);
  }
}
