// Reads the JSON in which DuckDB writes out a syntax tree or a plan.
import type { DuckConnection } from "./duckdb_types.ts";

/** DuckDB writes a number that is NaN or infinite as a bare word, in either case, which is not JSON. */
const STRING_OR_BARE_WORD = /"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:infinity|inf|nan)/gi;

/** What `call` gives for the query, which is its `$1`. A number that JSON lacks becomes null. */
export async function serialized<T>(connection: DuckConnection, call: string, query: string): Promise<T> {
  const result = await connection.run(`SELECT ${call}`, [query]);
  const [[text]] = await result.getRows();
  return JSON.parse((text as string).replace(STRING_OR_BARE_WORD, (token) => token.startsWith('"') ? token : "null"));
}

/** Every object in a tree, at any depth. */
export function* nodesIn<Node extends object>(tree: unknown): Generator<Node> {
  if (typeof tree !== "object" || tree === null) return;
  yield tree as Node;
  for (const inner of Object.values(tree)) yield* nodesIn<Node>(inner);
}
