// Random queries over small tables, and what an aggregate makes of them.
import { Aggregation } from "../../storage/query/aggregate/aggregation.ts";
import { parseQuery } from "../../storage/query/aggregate/query.ts";
import { ResultBuilder } from "../../storage/query/aggregate/result.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { tables } from "../storage/arbitraries.ts";
import * as fc from "../support/fast_check.ts";

export const OVERFLOW = "overflow";

/** Makes each of the changes, which are a weight and rows, and gives the result as rows of cells. */
export function run(options, columns, ...changes) {
  const query = parseQuery(options, columns);
  const aggregation = new Aggregation(query);
  for (const [weight, rows] of changes) {
    const vectors = query.sources.map((source) => ({ ...source, cells: rows.map((row) => row[source.id - 1]) }));
    Array.from(aggregation.add(new Batch(rows.length, vectors), weight));
  }
  const builder = new ResultBuilder(aggregation);
  try {
    Array.from(builder.build());
  } catch (error) {
    if (error.code === "invalid" && /overflows/.test(error.message)) return OVERFLOW;
    throw error;
  }
  return builder.batches.flatMap(({ length, vectors }) =>
    Array.from({ length }, (_, row) => vectors.map(({ cells }) => cells[row]))
  );
}

/** A table in which cells repeat, its columns to group by, and every function that one of its columns has. */
export const scenarios = fc.tuple(
  tables(4, 8),
  fc.array(fc.array(fc.nat(7), { minLength: 4, maxLength: 4 }), { size: "+1" }),
)
  .chain(([{ columns, rows: drawn }, picks]) => {
    const rows = picks.map((pick) => columns.map((_, index) => drawn[pick[index] % drawn.length][index]));
    const indexes = [...columns.keys()];
    return fc.tuple(fc.shuffledSubarray(indexes), fc.constantFrom(...indexes), fc.nat(100), fc.nat(rows.length))
      .map(([grouped, selected, percent, cut]) => {
        const { name, type } = columns[selected];
        const numeric = /int|float|decimal/.test(type.kind) ? ["sum", "avg", "quantile"] : [];
        const names = ["count", "countDistinct", "min", "max", ...numeric];
        const call = (called) => `${called}(${called === "quantile" ? `${percent / 100}, ` : ""}${name})`;
        const select = { rows: "count()", ...Object.fromEntries(names.map((called) => [called, call(called)])) };
        const options = { groupBy: grouped.map((index) => columns[index].name), select };
        return { columns, rows, options, grouped, selected, names, percent, cut };
      });
  });
