// Asks again whether a follower's token is still good, after it has waited. Followers with one token share the asking.
//
// Changes are sent only on a check that began after they were read, so a revoked token gets nothing that was written
// after its revocation. A page with no changes tells nothing, and any check that began during the wait will do for it.
// That makes one read for each token and heartbeat, however many followers have the token.
import type { Authenticator } from "./access.ts";

/** Forgetting a check costs only another. */
const TOKENS_MAX = 10_000;

interface TokenCheck {
  readonly number: number;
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

  /** Throws `unauthorized`, unless the token was good at some time after `since`. */
  async check(request: Request, since: number): Promise<void> {
    const credentials = credentialsOf(request);
    // Followers that were woken together all note the moment before the first of them asks.
    await Promise.resolve();
    const latest = this.#latest.get(credentials);
    // One that failed may have met a passing fault, long ago.
    if (latest && latest.number > since) {
      return void await latest.outcome.catch(() => this.#begin(credentials, request));
    }
    await this.#begin(credentials, request);
  }

  #begin(credentials: string, request: Request): Promise<unknown> {
    const outcome = Promise.resolve(this.authenticator.identify(request));
    this.#latest.delete(credentials);
    this.#latest.set(credentials, { number: ++this.#checksBegun, outcome });
    if (this.#latest.size > TOKENS_MAX) this.#latest.delete(this.#latest.keys().next().value!);
    return outcome;
  }
}
