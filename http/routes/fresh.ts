// `fresh`, which every route that reads a table takes.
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

/** Brings the table level, if it is a view or a rollup. */
export function catchUp(call: RouteCall): Promise<void> {
  return whileCallerWaits(call, (signal) => call.table.catchUp(signal));
}
