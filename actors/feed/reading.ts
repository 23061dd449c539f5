// A user's read of a table's changes, from its options to its page.
import type { OpenTable } from "../router/router.ts";
import { FeedFilter, type FilterRequest } from "./filter.ts";
import { awaitMatches } from "./filtered_waiting.ts";
import { type FeedPage, pageLimit } from "./page.ts";
import { withinScope } from "./scoped_pages.ts";
import { resolveFrom } from "./start.ts";
import { awaitFeed, type AwaitOptions } from "./waiting.ts";

export interface ChangesRequest
  extends FilterRequest, Pick<AwaitOptions, "limit" | "waitMs" | "signal" | "schema" | "onIdle" | "onPause"> {
  readonly from?: string;
}

export async function readChanges(table: OpenTable, request: ChangesRequest): Promise<FeedPage> {
  const { columns, where, scope } = request;
  const from = await resolveFrom(table, request.from);
  const limit = pageLimit(request.limit, columns?.length ?? table.actor.cached?.metadata.columns.length);
  if (where === undefined && !scope) return awaitFeed(table, from, { ...request, limit });
  const page = await awaitMatches(table, from, {
    ...request,
    limit,
    filter: new FeedFilter({ columns, where, scope }),
  });
  return scope ? withinScope(table, page, scope) : page;
}
