// The one module that names hyparquet-writer.
export { ByteWriter as ParquetBuffer, ParquetWriter } from "npm:hyparquet-writer@0.17.0";
export type { SchemaElement } from "npm:hyparquet-writer@0.17.0";
export { writeDataPageV2 } from "npm:hyparquet-writer@0.17.0/src/datapage.js";
export { writeDictionaryPage } from "npm:hyparquet-writer@0.17.0/src/dictionary.js";
export { unconvert } from "npm:hyparquet-writer@0.17.0/src/unconvert.js";
