// Asks again whether a follower's token is still good, after it has waited. Followers with one token share the asking.
//
// Changes are sent only on a check that began after they were read, so a revoked token gets nothing that was written
// after its revocation. That may be another follower's check, begun during this one's wait, of a page that ends at the
// same cursor. A page with no changes tells nothing, and any check that began during the wait will do for it. That makes
// one read for each token and page or heartbeat, however many followers have the token.
import { changesIn, type FeedPage } from "../actors/feed/page.ts";
import type { Authenticator } from "./access.ts";

/** What is about to be sent: a page, rows that have no cursor, or only a sign of life. */
export type Outgoing = Pick<FeedPage, "segments" | "cursor"> | "rows" | "nothing";

/** Forgetting a check costs only another. */
const TOKENS_MAX = 10_000;

interface TokenCheck {
  readonly number: number;
  /** Of the page that it was made for. */
  readonly cursor: string | undefined;
  readonly outcome: Promise<unknown>;
}

/** Equal for two requests only if `identify` would say the same of both. */
function credentialsOf({ headers, url }: Request): string {
  const header = headers.get("authorization");
  return header === null ? `url ${new URL(url).searchParams.get("access_token")}` : `header ${header}`;
}

export class FollowerTokens {
  /** Each token's latest check. The oldest comes first. */
  readonly #latest = new Map<string, TokenCheck>();
  #checksBegun = 0;

  constructor(private readonly authenticator: Authenticator) {}

  /** Stands for this moment, in `check`. */
  get now(): number {
    return this.#checksBegun;
  }

  /** Throws `unauthorized` unless the token may be sent it. `began` is `now` from before the wait for it. */
  async check(request: Request, outgoing: Outgoing, began: number): Promise<void> {
    const credentials = credentialsOf(request);
    const pageRead = this.now;
    // Followers that were woken together all note the moment before the first of them asks.
    await Promise.resolve();
    const latest = this.#latest.get(credentials);
    const page = typeof outgoing === "string" ? undefined : outgoing;
    const tellsNoMore = page ? changesIn(page) === 0 || latest?.cursor === page.cursor : outgoing === "nothing";
    const begin = (): Promise<unknown> => this.#begin(credentials, request, page?.cursor);
    // Another's check that failed may have met a fault that has passed.
    if (latest && latest.number > (tellsNoMore ? began : pageRead)) await latest.outcome.catch(begin);
    else await begin();
  }

  #begin(credentials: string, request: Request, cursor: string | undefined): Promise<unknown> {
    const outcome = Promise.resolve(this.authenticator.identify(request));
    this.#latest.delete(credentials);
    this.#latest.set(credentials, { number: ++this.#checksBegun, cursor, outcome });
    if (this.#latest.size > TOKENS_MAX) this.#latest.delete(this.#latest.keys().next().value!);
    return outcome;
  }
}
