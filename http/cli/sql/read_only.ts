// Lets a query through only if it is known not to write. DuckDB has no setting that allows reading files and forbids
// writing them, so there are two checks, and whatever either cannot vouch for is refused.
//
// 1. Before anything is bound, since binding alone can make a folder: DuckDB's syntax tree must be of one SELECT, which
//    calls only table functions that are listed here.
// 2. DuckDB must bind the query as a subquery, where it allows no COPY, INSERT or the like, even inside WITH.
//
// Both are given the query as a value, so no text in it can reach beyond the check.
import { invalid } from "../../../storage/errors.ts";
import { UsageError } from "../../flags.ts";
import { quoted } from "../command.ts";
import type { DuckConnection } from "./duckdb_types.ts";
import { notAQuery } from "./failures.ts";
import { folded, literal } from "./names.ts";
import { nodesIn, serialized } from "./serialized.ts";

/** Of the others, some write files, as `enable_logging` does, and some run SQL that the tree does not show. */
const READING_TABLE_FUNCTIONS = [
  /^(duckdb|parquet|pragma)_\w+$/,
  /^read_(blob|csv|json|ndjson|parquet|text)(_objects)?(_auto)?$/,
  /^(glob|sniff_csv|query_table|summary|histogram|histogram_values)$/,
  /^(range|generate_series|repeat|repeat_row|unnest|json_each|json_tree)$/,
  /^(pg_timezone_names|icu_calendar_names|test_all_types)$/,
];

/** The one scalar function that binds a statement. */
const PLANNING_FUNCTION = "json_serialize_plan";

interface SyntaxTree {
  /** Missing if there is an error, or a statement that is no SELECT. */
  readonly statements?: readonly unknown[];
  readonly error_type?: string;
}

interface SyntaxNode {
  readonly type?: unknown;
  readonly function?: SyntaxNode;
  readonly function_name?: string;
}

function checkCall(node: SyntaxNode): void {
  const isTableFunction = node.type === "TABLE_FUNCTION";
  const name = folded((isTableFunction ? node.function : node)?.function_name ?? "");
  const isAllowed = isTableFunction
    ? READING_TABLE_FUNCTIONS.some((pattern) => pattern.test(name))
    : name !== PLANNING_FUNCTION;
  if (isAllowed) return;
  throw invalid(
    `Cannot call ${quoted(name)}: sql runs only functions that are known not to write, such as read_csv and range. ` +
      "Check its spelling, or write the query without it.",
  );
}

/** The first check. */
export async function checkSyntax(connection: DuckConnection, query: string): Promise<void> {
  const tree = await serialized<SyntaxTree>(connection, "json_serialize_sql($1::VARCHAR)", query);
  // This fails in the same parser, with a message that shows the place.
  if (tree.error_type === "parser") await connection.prepare(query);
  if (tree.statements === undefined) throw notAQuery(query);
  if (tree.statements.length === 0) throw new UsageError("The query is empty.");
  if (tree.statements.length > 1) {
    throw invalid("Cannot run several statements, and ran none. Give one query; WITH can name its steps.");
  }
  for (const node of nodesIn<SyntaxNode>(tree.statements)) checkCall(node);
}

/** The second check. The query's tables must have been declared. */
export async function checkBindsAsSubquery(connection: DuckConnection, query: string): Promise<void> {
  try {
    const statement = await connection.prepare(`FROM query(${literal(query)})`);
    statement.destroySync();
  } catch (error) {
    throw /must be at the top level/.test((error as Error).message) ? notAQuery(query) : error;
  }
}
