// Freshet's tables as DuckDB sees them. One is first declared, as an empty table, so that a query can be planned. If
// the query reads it, it is then filled: a view of a copy of its rows takes its place, and nothing can write to a view.
import type { Database, ReadOptions } from "../../../actors/api/types.ts";
import { hasCode } from "../../../storage/errors.ts";
import { cheapestColumn } from "../../../storage/query/projection.ts";
import { type Column, type ColumnType, type TypeKind, typeName } from "../../../storage/schema/types.ts";
import { parseType } from "../../../storage/schema/values.ts";
import { quoted } from "../command.ts";
import { remark } from "../terminal.ts";
import { copiedName, copyRows } from "./copy.ts";
import { folded, identifier, literal, mentions, sqlColumnNames, tableMeant } from "./names.ts";
import type { Workspace } from "./workspace.ts";

const SQL_TYPES: Readonly<Record<Exclude<TypeKind, "decimal">, string>> = {
  boolean: "BOOLEAN",
  int32: "INTEGER",
  int64: "BIGINT",
  float32: "FLOAT",
  float64: "DOUBLE",
  string: "VARCHAR",
  bytes: "BLOB",
  date: "DATE",
  timestamp: "TIMESTAMPTZ",
  json: "JSON",
};

/** DuckDB has views of its own with such names, so it would not say that a table of that name is missing. */
const BUILT_IN_NAME = /^(duckdb|pg|pragma|sqlite)_/i;

interface SqlColumn extends Column {
  readonly sqlName: string;
}

export interface SqlTable {
  readonly name: string;
  readonly columns: readonly SqlColumn[];
}

function sqlType(type: ColumnType): string {
  return type.kind === "decimal" ? typeName(type) : SQL_TYPES[type.kind];
}

/** The columns at those positions. If there is none, one that is cheap to read stands in, to give the count of rows. */
function columnsAt({ columns }: SqlTable, positions: ReadonlySet<number>): readonly SqlColumn[] {
  const chosen = columns.filter((_, position) => positions.has(position));
  if (chosen.length > 0) return chosen;
  return [cheapestColumn(columns)];
}

export class SqlTables {
  /** By folded name. */
  readonly #declared = new Map<string, SqlTable>();

  private constructor(
    private readonly workspace: Workspace,
    private readonly db: Database,
    private readonly query: string,
    private readonly names: readonly string[],
    private readonly reading: ReadOptions,
  ) {}

  static async open(workspace: Workspace, db: Database, query: string, reading: ReadOptions): Promise<SqlTables> {
    const names = await db.listTables();
    const tables = new SqlTables(workspace, db, query, names, reading);
    for (const name of names) {
      if (BUILT_IN_NAME.test(name) && mentions(folded(query), folded(name))) await tables.declare(name);
    }
    return tables;
  }

  declared(): SqlTable[] {
    return [...this.#declared.values()];
  }

  /** Declares the table that the query means by `spelling`. */
  async declare(spelling: string): Promise<SqlTable> {
    const table = await this.#declare(tableMeant(spelling, this.names, this.query));
    const renamed = table.columns.filter(({ name, sqlName }) => name !== sqlName);
    if (renamed.length > 0) {
      const changes = renamed.map(({ name, sqlName }) => `${quoted(name)} is ${quoted(sqlName)}`);
      remark(`SQL cannot take the names of some columns of ${table.name}, so ${changes.join(", ")}.`);
    }
    return table;
  }

  /** Declares every table that may be read. */
  async declareAll(): Promise<void> {
    for (const name of this.names) {
      try {
        await this.#declare(name);
      } catch (error) {
        if (!hasCode(error, "forbidden") && !hasCode(error, "not_found")) throw error;
      }
    }
  }

  async #declare(name: string): Promise<SqlTable> {
    const known = this.#declared.get(folded(name));
    if (known !== undefined) return known;
    this.workspace.signal.throwIfAborted();
    const { definition } = await this.db.table(name).describe();
    const sqlNames = sqlColumnNames(Object.keys(definition.columns));
    const columns = Object.entries(definition.columns).map(([name, type], position) => {
      return { id: position + 1, name, sqlName: sqlNames[position], ...parseType(type) };
    });
    const fields = columns.map(({ sqlName, type, nullable }) => {
      return `${identifier(sqlName)} ${sqlType(type)}${nullable ? "" : " NOT NULL"}`;
    });
    await this.workspace.connection.run(`CREATE TABLE ${identifier(name)} (${fields.join(", ")})`);
    const table = { name, columns };
    this.#declared.set(folded(name), table);
    return table;
  }

  /** Copies in the columns at those positions, or all. The others stay, as nulls, so that the query means the same. */
  async fill(table: SqlTable, positions?: ReadonlySet<number>): Promise<void> {
    const copied = positions === undefined ? table.columns : columnsAt(table, positions);
    const files = await copyRows(this.db.table(table.name), copied, this.workspace, this.reading);
    const fields = table.columns.map((column) => {
      const value = copied.includes(column) ? copiedName(column) : "NULL";
      return `CAST(${value} AS ${sqlType(column.type)}) AS ${identifier(column.sqlName)}`;
    });
    // Parquet's bounds leave NaN out, and DuckDB would skip rows by them unless it is told so.
    const source = `read_parquet([${files.map(literal).join(", ")}], can_have_nan = true, hive_partitioning = false)`;
    const name = identifier(table.name);
    await this.workspace.connection.run(`DROP TABLE ${name}; CREATE VIEW ${name} AS SELECT ${fields} FROM ${source}`);
  }
}
