// `fresh`, which every route that reads a table takes.
import type { ServedTable } from "../../actors/api/served_table.ts";
import { invalid } from "../../storage/errors.ts";
import { z } from "../../storage/schema/zod.ts";
import type { RouteCall } from "../api.ts";

const DESCRIPTION = "On a view or a rollup, true first takes in all that was acknowledged before the request.";

export const freshQuery = { fresh: z.stringbool().optional().describe(DESCRIPTION) };
/** For a JSON body. */
export const freshField = z.boolean().optional().describe(DESCRIPTION);

/** Runs long work that stops when the caller leaves. That is no failure of the server's, and is not logged as one. */
export async function whileCallerWaits<T>(call: RouteCall, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const { signal } = call.request;
  try {
    return await work(signal);
  } catch (error) {
    throw signal.aborted ? invalid("Cannot finish the request: its caller has left.") : error;
  }
}

/** Brings the table level, if it is a view or a rollup. That may take long enough for a token to lapse. */
export async function catchUp(call: RouteCall, table: ServedTable = call.table): Promise<void> {
  await whileCallerWaits(call, (signal) => table.catchUp(signal));
  if (call.grant !== "admin") await call.services.authenticator.identify(call.request);
}
