// The one module that names hyparquet.
export { parquetMetadata } from "npm:hyparquet@1.35.0";
export type { ColumnMetaData, FileMetaData, PageHeader, SchemaElement } from "npm:hyparquet@1.35.0";
export { parquetHeader } from "npm:hyparquet@1.35.0/src/column.js";
export { deltaBinaryUnpack } from "npm:hyparquet@1.35.0/src/delta.js";
