/**
 * Freshet: streaming tables on Deno KV. Event logs, upserts that merge, a change feed that resumes, and Iceberg.
 *
 * @module
 */
export { open, type OpenOptions } from "./actors/api/open.ts";
export * from "./actors/api/row_types.ts";
export type * from "./actors/api/types.ts";
export { bucketOf } from "./actors/bulk/bucket_of.ts";
export type * from "./actors/bulk/plan.ts";
export { connect, type ConnectOptions } from "./http/client/mod.ts";
export { createHandler, type Handler, type HandlerOptions } from "./http/handler.ts";
export type { LogEntry } from "./http/log.ts";
export { type ErrorCode, type ErrorDetails, FreshetError } from "./storage/errors.ts";
export type { Format, Rejection, Remark, Source, SourceOptions } from "./storage/formats/source_types.ts";
export type * from "./storage/schema/definition_types.ts";
