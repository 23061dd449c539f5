// What a query would read, from DuckDB's plan of it.
//
// The plan is taken before it is optimized. The tables are still empty then, and the optimizer would use that to drop
// scans which the real rows need.
import type { DuckConnection } from "./duckdb_types.ts";
import { nodesIn, serialized } from "./serialized.ts";

const CATALOG_FUNCTION = /^duckdb_(tables|columns)$/;

interface PlanNode {
  readonly type?: unknown;
  readonly qname?: { readonly path: readonly string[] };
  readonly function_data?: { readonly table?: string };
  readonly column_indexes?: readonly { readonly index: number }[];
}

export interface QueryPlan {
  /** For each table that is scanned, the positions of its columns. One past the last stands for none, as in count(*). */
  readonly scans: ReadonlyMap<string, ReadonlySet<number>>;
  /** Whether it asks which tables there are, as SHOW TABLES does. */
  readonly listsTables: boolean;
}

/** Undefined for the few queries whose plan DuckDB cannot write out. */
export async function planOf(connection: DuckConnection, query: string): Promise<QueryPlan | undefined> {
  const call = "json_serialize_plan($1::VARCHAR, optimize := false)";
  const { plans } = await serialized<{ plans?: unknown }>(connection, call, query);
  if (plans === undefined) return undefined;

  const plan = { scans: new Map<string, Set<number>>(), listsTables: false };
  for (const node of nodesIn<PlanNode>(plans)) {
    if (node.type !== "LOGICAL_GET") continue;
    if (CATALOG_FUNCTION.test(node.qname?.path.at(-1) ?? "")) plan.listsTables = true;
    const table = node.function_data?.table;
    if (table === undefined) continue;
    const positions = plan.scans.get(table) ?? new Set();
    for (const { index } of node.column_indexes ?? []) positions.add(index);
    plan.scans.set(table, positions);
  }
  return plan;
}
