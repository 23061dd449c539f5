// Who is calling, and what they may do.
import { isSameSecret, type Right, type Scope, TOKEN_PREFIX, type Tokens } from "../actors/metadata/tokens.ts";
import { FreshetError } from "../storage/errors.ts";
import type { WriteOp } from "../storage/schema/batch.ts";

/** What a route asks of its caller. Rights are on the table in its path, or with none there, on every table. */
export type Need = "nothing" | "token" | "admin" | readonly Right[];

export type Grant = "admin" | Scope;

/** As long as a table's name can be. */
const SHOWN_CHARS_MAX = 128;
const BEARER = /^bearer +(\S+)$/i;

/** Each right, and the rights that together give it too. */
const IMPLIED_BY: Readonly<Record<Right, readonly Right[]>> = {
  read: ["consume"],
  write: ["write"],
  insert: ["write"],
  consume: ["read", "write"],
};
const VERBS: Readonly<Record<Right, string>> = { read: "read", write: "write", insert: "write", consume: "consume" };

export function names(grant: Grant, table: string): boolean {
  return grant === "admin" || grant.tables.includes(table) || grant.tables.includes("*");
}

export function may(grant: Grant, right: Right, table: string): boolean {
  if (grant === "admin") return true;
  const has = (one: Right): boolean => grant.can.includes(one);
  return names(grant, table) && (has(right) || IMPLIED_BY[right].every(has));
}

/** What a write of that kind needs. */
export function rightFor(op: WriteOp): Right {
  return op === "append" || op === "insert" ? "insert" : "write";
}

/** Throws `forbidden` unless `grant` meets `need`. */
export function demand(grant: Grant, need: Need, table = "*"): void {
  if (grant === "admin" || need === "nothing" || need === "token") return;
  if (need === "admin") throw new FreshetError("forbidden", "Cannot do this with a scoped token. Use the admin token.");
  for (const right of need) {
    if (may(grant, right, table)) continue;
    const what = table === "*" ? "every table" : `table ${JSON.stringify(table.slice(0, SHOWN_CHARS_MAX))}`;
    throw new FreshetError(
      "forbidden",
      `Cannot ${VERBS[right]} ${what} with this token. Use one that can ${VERBS[right]} it.`,
    );
  }
}

function unauthorized(why: string): FreshetError {
  return new FreshetError("unauthorized", `Cannot accept the request: ${why}.`);
}

export class Authenticator {
  readonly #adminToken: string | undefined;
  readonly #tokens: Tokens;

  /** With no `adminToken` every caller is the admin, but one that shows a scoped token is held to it. */
  constructor(adminToken: string | undefined, tokens: Tokens) {
    this.#adminToken = adminToken;
    this.#tokens = tokens;
  }

  /** Throws `unauthorized`. It answers at once unless KV must be asked. */
  identify(request: Request): Grant | Promise<Grant> {
    const header = request.headers.get("authorization");
    const inUrl = header === null && request.url.includes("access_token=");
    const token = inUrl ? new URL(request.url).searchParams.get("access_token") : BEARER.exec(header ?? "")?.[1];
    if (this.#adminToken === undefined) return token?.startsWith(TOKEN_PREFIX) ? this.#scopeOf(token, inUrl) : "admin";
    if (!token) throw unauthorized("it has no token. Send the header Authorization: Bearer TOKEN");
    return !inUrl && isSameSecret(token, this.#adminToken) ? "admin" : this.#scopeOf(token, inUrl);
  }

  async #scopeOf(token: string, inUrl: boolean): Promise<Scope> {
    const scope = await this.#tokens.verify(token);
    if (inUrl && (scope === null || scope.can.some((right) => right !== "read"))) {
      throw unauthorized("access_token is not a live read-only token. Send others in the Authorization header");
    }
    if (scope === null) throw unauthorized("its token is unknown, expired or revoked. Get a new one");
    return scope;
  }
}
