// A read of changes that may wait, as one reply.
import type { FeedPage } from "../../actors/feed/page.ts";
import type { ChangesRequest } from "../../actors/feed/reading.ts";
import { hasCode, tooLarge } from "../../storage/errors.ts";
import { MIB } from "../../storage/limits.ts";
import { z } from "../../storage/schema/zod.ts";
import type { RouteCall } from "../api.ts";
import type { BodyLimit } from "../bodies.ts";

const WAIT_SECONDS_MAX = 300;
const WAITING_BODY_BYTES_MAX = MIB;
const WAIT_TEXT = `Seconds to wait for a change, of which at most ${WAIT_SECONDS_MAX} count. Default: 0.`;

export const waitParameter = z.string().regex(/^\d{1,9}(\.\d+)?$/, "give seconds").transform(Number).optional()
  .describe(WAIT_TEXT);
export const schemaField = z.string().optional()
  .describe("The schema of an earlier typed page. A poll stops waiting when the table is seen to have another.");
export const waitField = z.number().min(0).optional().describe(WAIT_TEXT);

/** A request that waits holds its body for minutes. */
export const WAITING_BODY: BodyLimit = {
  bytesMax: WAITING_BODY_BYTES_MAX,
  refusal: () =>
    tooLarge(`Cannot wait with a body of more than ${WAITING_BODY_BYTES_MAX / MIB} MiB. List fewer values.`),
};

export type Waiting = Pick<ChangesRequest, "waitMs" | "signal" | "onIdle" | "onPause">;

export function waitMsOf(seconds = 0): number {
  return Math.min(seconds, WAIT_SECONDS_MAX) * 1000;
}

/** Takes a place among the replies that stay open. It is given back if the caller leaves. */
export function enterWait(
  { request: { signal: left }, services }: RouteCall,
  onEnd: () => void = () => {},
): AbortController {
  const wait = services.waits.enter();
  left.addEventListener("abort", () => wait.abort(), { signal: wait.signal });
  wait.signal.addEventListener("abort", onEnd);
  if (left.aborted || wait.signal.aborted) {
    wait.abort();
    onEnd();
  }
  return wait;
}

/**
 * A poll takes a place only once it has to sleep. If the sleep is ended, it is answered with the page that it had.
 * `cut` ends a sleep too, but no read that has yet to find the end of its feed.
 */
export async function pollPage(
  call: RouteCall,
  seconds: number | undefined,
  read: (waiting?: Waiting) => Promise<FeedPage>,
  cut?: AbortSignal,
): Promise<FeedPage> {
  if (!seconds) return read();
  const tokens = call.services.followerTokens;
  const began = tokens.now;
  const ended = new AbortController();
  let wait: AbortController | undefined;
  let idlePage: FeedPage | undefined;
  let hasWaited = false;
  const onPause = (): void => {
    hasWaited = true;
  };
  const onIdle = (page: FeedPage): void => {
    hasWaited = true;
    idlePage = page;
    if (cut?.aborted) return ended.abort();
    wait ??= enterWait(call, () => ended.abort());
  };
  const onCut = (): void => wait?.abort();
  cut?.addEventListener("abort", onCut);
  try {
    const page = await read({ waitMs: waitMsOf(seconds), signal: ended.signal, onIdle, onPause });
    if (hasWaited && call.grant !== "admin") await tokens.check(call.request, page, began);
    return page;
  } catch (error) {
    if (ended.signal.aborted && !hasCode(error, "unauthorized")) return idlePage!;
    throw error;
  } finally {
    cut?.removeEventListener("abort", onCut);
    wait?.abort();
  }
}
