// Prints what the state of some aggregates really takes in memory, beside what it counts. It needs `--expose-gc`.
import { Aggregation } from "../../storage/query/aggregate/aggregation.ts";
import { parseQuery } from "../../storage/query/aggregate/query.ts";
import { Batch } from "../../storage/schema/batch.ts";

const BATCHES = 140;
const BATCH_ROWS = 1000;

/** Each is cut from a long string, as a decoder's are. */
function slices(first) {
  const whole = Array.from({ length: BATCH_ROWS }, (_, row) => `é€${first + row}`.padEnd(500)).join("");
  return Array.from({ length: BATCH_ROWS }, (_, row) => whole.slice(row * 500, row * 500 + 40));
}

const numbers = (make) => (first) => Array.from({ length: BATCH_ROWS }, (_, row) => make(first + row));
const CELLS = {
  string: slices,
  int32: numbers((n) => n),
  int64: numbers((n) => 2n ** 60n + BigInt(n)),
  float64: numbers((n) => 1.1 * 2 ** (n % 4 * 300)),
};
const columns = Object.keys(CELLS).map((kind, id) => ({ id, name: kind, type: { kind }, nullable: false }));

const QUERIES = [
  { groupBy: ["string"] },
  { groupBy: ["int32", "int64"], select: { sum: "sum(int64)", top: "max(string)" } },
  { groupBy: ["truncate(4, int32)"], select: { sum: "sum(float64)", p: "quantile(0.5, float64)" } },
  { select: { strings: "countDistinct(string)", numbers: "countDistinct(int64)" } },
];

async function heldBytes() {
  globalThis.gc();
  // The buffers of typed arrays are freed a little later.
  await new Promise((resolve) => setTimeout(resolve, 20));
  globalThis.gc();
  const { heapUsed, external } = Deno.memoryUsage();
  return heapUsed + external;
}

async function measure(options) {
  const query = parseQuery(options, columns);
  const before = await heldBytes();
  const aggregation = new Aggregation(query, "add_only");
  for (let batch = 0; batch < BATCHES; batch++) {
    const vectors = query.sources.map((source) => ({ ...source, cells: CELLS[source.name](batch * BATCH_ROWS) }));
    Array.from(aggregation.add(new Batch(BATCH_ROWS, vectors), 1));
  }
  return { options, held: await heldBytes() - before, counted: aggregation.bytes };
}

const results = [];
for (const options of QUERIES) results.push(await measure(options));
console.log(JSON.stringify(results));
