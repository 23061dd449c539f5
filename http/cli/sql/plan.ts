// What a query would read and whether it would write, from DuckDB's plan of it.
//
// The plan is taken before it is optimized. The tables are still empty then, and the optimizer would use that to drop
// scans which the real rows need.
import type { DuckConnection } from "./duckdb_types.ts";

const WRITING_OPERATOR = /^LOGICAL_(INSERT|UPDATE|DELETE|MERGE_INTO|COPY_TO_FILE)$/;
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
  /** A query can hold a write, as in `WITH gone AS (DELETE …) SELECT …`. */
  readonly writes: boolean;
  /** Whether it asks which tables there are, as SHOW TABLES does. */
  readonly listsTables: boolean;
}

function* nodesIn(value: unknown): Generator<PlanNode> {
  if (typeof value !== "object" || value === null) return;
  yield value;
  for (const inner of Object.values(value)) yield* nodesIn(inner);
}

/** Undefined for the few queries whose plan DuckDB cannot write out. */
export async function planOf(connection: DuckConnection, query: string): Promise<QueryPlan | undefined> {
  const result = await connection.run("SELECT json_serialize_plan($1::VARCHAR, optimize := false)", [query]);
  const [[text]] = await result.getRows();
  const plans = plansIn(text as string);
  if (plans === undefined) return undefined;

  const plan = { scans: new Map<string, Set<number>>(), writes: false, listsTables: false };
  for (const node of nodesIn(plans)) {
    if (typeof node.type === "string" && WRITING_OPERATOR.test(node.type)) plan.writes = true;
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

function plansIn(text: string): unknown {
  try {
    return JSON.parse(text).plans;
  } catch {
    // DuckDB writes a constant that is NaN or infinite as a bare word, which is not JSON.
    return undefined;
  }
}
