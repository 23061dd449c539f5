// Small Parquet files for tests. Those of other programs are in tests/interop.
import { ParquetBuffer, ParquetWriter } from "../../storage/lake/parquet_writer_lib.ts";
import { columnsOf } from "./support.ts";

export const ORDERS = columnsOf({
  id: "int64",
  name: "string?",
  price: "decimal(20,2)",
  at: "timestamp",
  tags: "json",
});

export function order(n: number): Record<string, unknown> {
  return {
    id: String(2n ** 60n + BigInt(n)),
    name: n % 3 === 0 ? null : `é${n % 10}`,
    price: `-${10n ** 17n + BigInt(n)}.01`,
    at: `1970-01-01T00:00:00.${String(n).padStart(6, "0")}Z`,
    tags: Array(n % 3).fill(n),
  };
}

export function ordersFile(count: number, { codec = "SNAPPY", ...sizes } = {}): Uint8Array {
  const rows = Array.from({ length: count }, (_, n) => order(n));
  const required = { repetition_type: "REQUIRED" };
  const writer = new ParquetBuffer();
  const file = new ParquetWriter({
    writer,
    codec,
    schema: [
      { name: "root", num_children: 5 },
      { ...required, name: "id", field_id: 1, type: "INT64" },
      { name: "name", field_id: 2, type: "BYTE_ARRAY", converted_type: "UTF8", repetition_type: "OPTIONAL" },
      {
        ...required,
        name: "price",
        field_id: 3,
        type: "FIXED_LEN_BYTE_ARRAY",
        type_length: 9,
        converted_type: "DECIMAL",
        precision: 20,
        scale: 2,
      },
      { ...required, name: "at", field_id: 4, type: "INT64", converted_type: "TIMESTAMP_MICROS" },
      { ...required, name: "tags", field_id: 5, converted_type: "LIST", num_children: 1 },
      { name: "list", repetition_type: "REPEATED", num_children: 1 },
      { ...required, name: "element", type: "INT32" },
    ],
  });
  file.write({
    columnData: [
      { name: "id", data: rows.map(({ id }) => BigInt(id)) },
      { name: "name", data: rows.map(({ name }) => name) },
      { name: "price", data: rows.map(({ price }) => BigInt(price.replace(".", ""))) },
      { name: "at", data: rows.map((_, n) => BigInt(n)) },
      { name: "tags", data: rows.map(({ tags }) => tags) },
    ],
    ...sizes,
  });
  file.finish();
  return new Uint8Array(writer.getBuffer());
}
