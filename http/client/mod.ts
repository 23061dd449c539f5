/**
 * Freshet's client: the same Database as the embedded engine, over `fetch`. It needs nothing of Deno.
 *
 * @module
 */
export { defineTable } from "../../actors/api/row_types.ts";
export type * from "../../actors/api/row_types.ts";
export type * from "../../actors/api/types.ts";
export type * from "../../actors/bulk/plan.ts";
export { type ErrorCode, type ErrorDetails, FreshetError } from "../../storage/errors.ts";
export type { Format, Rejection, Remark, Source, SourceOptions } from "../../storage/formats/source_types.ts";
export type * from "../../storage/schema/definition_types.ts";
export { connect } from "./database.ts";
export type { ConnectOptions } from "./transport.ts";
