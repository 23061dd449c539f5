// What `fresh` adds to a read's request.
import { freshIn } from "../../actors/api/options.ts";
import type { ReadOptions } from "../../actors/api/types.ts";
import type { Ask } from "./transport.ts";

/**
 * A fresh read may wait for a view's whole build, so it has no time limit. The view keeps what it has taken in, so a
 * retry goes on from there. False is not sent, since a server of release 0.1 refuses the name.
 */
export function askingFresh(ask: Ask, options: ReadOptions | undefined): Ask {
  if (!freshIn(options)) return ask;
  return { ...ask, query: { ...ask.query, fresh: true }, extraMs: Infinity, signal: ask.signal ?? options?.signal };
}
