// Runs a query, having first given DuckDB the tables that it needs.
//
// DuckDB alone reads the SQL. It is asked to prepare the query, and each table that it says is missing is declared,
// empty, until none is. Its plan then says which columns to copy in. Its own `getTableNames` is of no use here: that
// binds against made-up columns, and so finds no table at all in `a JOIN b USING (id)`.
import type { Database } from "../../../actors/api/types.ts";
import { invalid } from "../../../storage/errors.ts";
import type { DuckResult } from "./duckdb_types.ts";
import { explained, missingTable, notAQuery } from "./failures.ts";
import { planOf } from "./plan.ts";
import { type QueryResult, readResult } from "./result.ts";
import { SqlTables } from "./tables.ts";
import type { Workspace } from "./workspace.ts";

/** Repeats `attempt` for as long as it fails for want of a table that `supply` can give. */
async function withTables<T>(attempt: () => Promise<T>, supply: (spelling: string) => Promise<unknown>): Promise<T> {
  const supplied = new Set<string>();
  while (true) {
    try {
      return await attempt();
    } catch (error) {
      const spelling = missingTable(error);
      // A name that is missed twice is in another schema, as in `temp.orders`.
      if (spelling === undefined || supplied.has(spelling)) throw error;
      supplied.add(spelling);
      await supply(spelling);
    }
  }
}

async function copyNeededRows({ connection }: Workspace, tables: SqlTables, query: string): Promise<void> {
  const plan = await planOf(connection, query);
  if (plan?.writes) throw notAQuery();
  for (const table of tables.declared()) {
    const positions = plan?.scans.get(table.name);
    if (plan === undefined || positions !== undefined) await tables.fill(table, positions);
  }
  if (plan?.listsTables) await tables.declareAll();
}

async function start(workspace: Workspace, db: Database, query: string): Promise<DuckResult> {
  const { connection, duckdb, signal } = workspace;
  const tables = await SqlTables.open(workspace, db, query);
  const statement = await withTables(() => connection.prepare(query), (spelling) => tables.declare(spelling));
  const kind = duckdb.StatementType[statement.statementType];
  const hasParameters = statement.parameterCount > 0;
  statement.destroySync();
  // A PIVOT whose columns depend on the rows is a MULTI. DuckDB looks for its tables only as it runs.
  if (kind !== "SELECT" && kind !== "MULTI") throw notAQuery();
  if (hasParameters) throw invalid("Cannot run a query with parameters, such as $1 or ?. Write their values in it.");
  await copyNeededRows(workspace, tables, query);

  const run = (): Promise<DuckResult> => {
    signal.throwIfAborted();
    return connection.stream(query);
  };
  const result = await withTables(run, async (spelling) => await tables.fill(await tables.declare(spelling)));
  // So is `CREATE TABLE … AS PIVOT …`, which has just made a table in the workspace alone.
  if (duckdb.ResultReturnType[result.returnType] !== "QUERY_RESULT") throw notAQuery();
  return result;
}

export async function runQuery(workspace: Workspace, db: Database, query: string): Promise<QueryResult> {
  try {
    return readResult(workspace, await start(workspace, db, query));
  } catch (error) {
    throw explained(error);
  }
}
