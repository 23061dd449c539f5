// The one module that names hyparquet-writer.
export { ByteWriter as ParquetBuffer, ParquetWriter } from "npm:hyparquet-writer@0.17.0";
export type { SchemaElement } from "npm:hyparquet-writer@0.17.0";
