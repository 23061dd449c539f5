// Requests that are within the stated limits, and that take the most memory for their size.
import { Buffer } from "node:buffer";
import { gzipSync } from "node:zlib";
import { concat } from "../../storage/codec/concat.ts";
import { encodeArrow } from "../../storage/formats/arrow/writer.ts";
import { ParquetBuffer, ParquetWriter } from "../../storage/lake/parquet_writer_lib.ts";
import { MIB } from "../../storage/limits.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { type Body, filled, importing, largeRow, NDJSON, scattered, times } from "./bodies.ts";
import type { Target } from "./target.ts";

export interface Scenario {
  readonly name: string;
  readonly table: object;
  /** Stores rows first. The server is then started again. */
  fill?(target: Target): Promise<unknown>;
  /** Gives the status of each reply. */
  run(target: Target): Promise<number[]>;
}

const CSV = "text/csv";
const ARROW = "application/vnd.apache.arrow.stream";
const PARQUET = "application/vnd.apache.parquet";

const LOG = { columns: { id: "int32", text: "string?" } };
const KEYED = { ...LOG, primaryKey: ["id"] };
const WIDE_LOG = { columns: Object.fromEntries(times(1000, (n) => n ? [`column${n}`, "boolean?"] : ["id", "int32"])) };
const WIDE = { ...WIDE_LOG, primaryKey: ["id"] };

function atOnce(count: number, send: (n: number) => Promise<number>): Promise<number[]> {
  return Promise.all(times(count, send));
}

async function inTurn(...requests: (() => Promise<number>)[]): Promise<number[]> {
  const statuses: number[] = [];
  for (const request of requests) statuses.push(await request());
  return statuses;
}

function jsonArray(bytes: number, row: (id: number) => string): Body {
  return Buffer.concat([Buffer.from("["), filled(bytes, row, ",").subarray(0, -1), Buffer.from("]")]);
}

const smallRow = (id: number): string => `{"id":${scattered(id)},"text":"row ${id}"}`;
const sparseRow = (id: number): string => `{"id":${id},"column${1 + id % 999}":true}`;

function parquetOf(rows: number): Body {
  const writer = new ParquetBuffer();
  const schema = [{ name: "root", num_children: 2 }, { name: "id", type: "INT32", repetition_type: "REQUIRED" }, {
    name: "text",
    type: "BYTE_ARRAY",
    converted_type: "UTF8",
    repetition_type: "REQUIRED",
  }] satisfies ConstructorParameters<typeof ParquetWriter>[0]["schema"];
  const file = new ParquetWriter({ writer, schema });
  file.write({
    columnData: [{ name: "id", data: times(rows, (n) => n) }, { name: "text", data: Array(rows).fill("a") }],
  });
  file.finish();
  return new Uint8Array(writer.getBuffer());
}

async function arrowOf(rows: number): Promise<Body> {
  const column = { id: 1, name: "id", type: { kind: "int32" }, nullable: false } as const;
  const batch = new Batch(rows, [{ ...column, cells: times(rows, (n) => n) }]);
  return concat(await Array.fromAsync(encodeArrow([column], [batch]))) as Body;
}

/** Two record batches of 200 MB. */
async function largeBatches(): Promise<Body> {
  const id = { id: 1, name: "id", type: { kind: "int32" }, nullable: false } as const;
  const text = { id: 2, name: "text", type: { kind: "string" }, nullable: false } as const;
  const batch = new Batch(2000, [
    { ...id, cells: times(2000, (n) => n) },
    { ...text, cells: Array(2000).fill("x".repeat(100_000)) },
  ]);
  return concat(await Array.fromAsync(encodeArrow([id, text], [batch, batch]))) as Body;
}

function gzipped(body: Body): Body {
  return gzipSync(body, { level: 1 });
}

function keys(count: number, idOf: (n: number) => number): string {
  return JSON.stringify({ keys: times(count, (n) => ({ id: idOf(n) })) });
}

function sending(count: number, route: string, type: string, make: () => Body | Promise<Body>): Scenario["run"] {
  return async (target) => {
    const body = await make();
    return atOnce(count, (n) => target.post(route, body, type, { "idempotency-key": `key ${n}` }));
  };
}

function everyRead(target: Target): Promise<number[]> {
  return inTurn(
    ...["application/json", CSV, ARROW].map((type) => () => target.get("rows", type)),
    ...["snapshot", "earliest"].map((from) => () => target.get(`changes?from=${from}&limit=100000`)),
  );
}

const WRITES: Scenario[] = [
  {
    name: "write: 63 MiB of JSON to a keyed table",
    table: KEYED,
    run: sending(1, "rows", "application/json", () => jsonArray(63 * MIB, smallRow)),
  },
  {
    name: "write: two of 63 MiB from the client, to a log",
    table: LOG,
    run: sending(2, "rows?typed=true", "application/json", () => jsonArray(63 * MIB, (id) => `{"id":${id % 10}}`)),
  },
  {
    name: "write: 60 MiB in rows of 3 MiB, four at once",
    table: { ...KEYED, buckets: 4 },
    run: sending(4, "rows", NDJSON, () => filled(61 * MIB, largeRow(3 * MIB))),
  },
  {
    name: "write: two Parquet bodies of 1,500,000 rows",
    table: { ...KEYED, buckets: 4 },
    run: sending(2, "rows", PARQUET, () => parquetOf(1_500_000)),
  },
  {
    name: "write: gzipped Arrow of 4,000,000 keys, to one bucket",
    table: KEYED,
    run: sending(1, "rows", ARROW, async () => gzipped(await arrowOf(4_000_000))),
  },
  {
    name: "write: eight gzipped CSV bodies of 60 MiB",
    table: LOG,
    run: sending(8, "rows", CSV, () => gzipped(filled(60 * MIB, (id) => id ? `1,${"x".repeat(60)}` : "id,text"))),
  },
  {
    name: "write: 100 bodies of 1 MiB",
    table: { ...KEYED, buckets: 16 },
    run: sending(100, "rows", "application/json", () => jsonArray(MIB, (id) => `{"id":${id}}`)),
  },
  {
    name: "write: 100 bodies of 30 KiB, in sparse rows of 1,000 columns",
    table: WIDE,
    run: sending(100, "rows", NDJSON, () => filled(30 * 1024, sparseRow)),
  },
  {
    name: "write: 100,000 sparse rows of 1,000 columns",
    table: WIDE,
    run: sending(1, "rows", NDJSON, () => filled(3 * MIB, sparseRow)),
  },
];

const UPLOADS: Scenario[] = ["import", "load"].flatMap((route) => [
  {
    name: `${route}: 400 MiB in rows of 100 KB`,
    table: KEYED,
    run: sending(1, route, NDJSON, () => filled(400 * MIB, largeRow(100_000))),
  },
  {
    name: `${route}: 100,000 sparse rows of 1,000 columns`,
    table: WIDE,
    run: sending(1, route, NDJSON, () => filled(3 * MIB, sparseRow)),
  },
  {
    name: `${route}: 64 files of 8 MiB at once`,
    table: KEYED,
    run: sending(64, route, NDJSON, () => gzipped(filled(8 * MIB, largeRow(1000)))),
  },
]);

const BATCHES: Scenario = {
  name: "import: Arrow in record batches of 200 MB",
  table: LOG,
  run: sending(1, "import", ARROW, largeBatches),
};

const OVERSIZED_COMMIT: Scenario = {
  name: "atomic: a body of 63 MiB of tiny rows, which is too much",
  table: KEYED,
  run(target): Promise<number[]> {
    const rows = jsonArray(63 * MIB, (id) => `{"id":${id % 10}}`);
    const body = Buffer.concat([Buffer.from('{"steps":[{"table":"t","op":"upsert","rows":'), rows, Buffer.from("}]}")]);
    return atOnce(1, () => target.atomic(body));
  },
};

const READS: Scenario[] = [
  {
    name: "lookup: one row of 3 MiB, named 400 times",
    table: KEYED,
    fill: importing(4 * MIB, largeRow(3 * MIB)),
    run: (target) => atOnce(1, () => target.post("lookup", keys(400, () => 0))),
  },
  {
    name: "lookup: 300 MiB of rows in 32 buckets",
    table: { ...KEYED, buckets: 32 },
    fill: importing(300 * MIB, largeRow(100_000)),
    run: (target) => atOnce(1, () => target.post("lookup", keys(3000, (n) => n))),
  },
  {
    name: "lookup: 16 of 60 MB at once",
    table: KEYED,
    fill: importing(100 * MIB, largeRow(100_000)),
    run: (target) => atOnce(16, (first) => target.post("lookup", keys(600, (n) => first * 20 + n))),
  },
  {
    name: "lookup: 10,000 sparse rows of 1,000 columns, four at once",
    table: WIDE,
    fill: importing(MIB / 2, sparseRow),
    run: (target) => atOnce(4, () => target.post("lookup", keys(10_000, (n) => n))),
  },
  {
    name: "read: rows of 1 MiB in 128 buckets",
    table: { ...KEYED, buckets: 128 },
    fill: importing(300 * MIB, largeRow(MIB)),
    run: everyRead,
  },
  {
    name: "read: a log of rows of 100 KB that compress well",
    table: LOG,
    fill: importing(400 * MIB, largeRow(100_000)),
    run: everyRead,
  },
  ...[LOG, { ...KEYED, buckets: 16 }].flatMap((table) =>
    ["rows", "changes?from=earliest&limit=100000"].map((route) => ({
      name: `read: 100 at once of ${route.split("?")[0]}, from a ${table === LOG ? "log" : "primary-key table"}`,
      table,
      fill: importing(16 * MIB, largeRow(1000)),
      run: (target: Target) => atOnce(100, () => target.get(route)),
    }))
  ),
  ...[LOG, KEYED].flatMap((table): Scenario[] => {
    const kind = table === LOG ? "log" : "primary-key table";
    return [{
      name: `read: 100 at once of 1,000 partitions of a ${kind}`,
      table: { ...table, partitionBy: ["truncate(8, id)"] },
      fill: importing(8 * MIB, largeRow(1000)),
      run: (target) => atOnce(100, () => target.get("rows")),
    }, {
      name: `read: a row of 1 MiB in each of 300 partitions of a ${kind}`,
      table: { ...table, partitionBy: ["id"] },
      fill: importing(300 * MIB, largeRow(MIB)),
      run: (target) => atOnce(1, () => target.get("rows")),
    }];
  }),
  {
    name: "lookup: a body of 63 MiB of empty keys",
    table: KEYED,
    run: sending(
      1,
      "lookup",
      "application/json",
      () => Buffer.concat([Buffer.from('{"keys":'), jsonArray(63 * MIB, () => "{}"), Buffer.from("}")]),
    ),
  },
  { name: "read: sparse rows of 1,000 columns", table: WIDE, fill: importing(MIB, sparseRow), run: everyRead },
  { name: "read: a sparse log of 1,000 columns", table: WIDE_LOG, fill: importing(MIB, sparseRow), run: everyRead },
];

export const SCENARIOS: readonly Scenario[] = [...WRITES, ...UPLOADS, BATCHES, ...READS, OVERSIZED_COMMIT];
