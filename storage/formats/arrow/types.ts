// Arrow's types without Arrow's code, which loads only when it is used.
export type { RecordBatch, Table as ArrowTable } from "./lib.ts";
