// Which web pages may call the server: CORS, and the checks that stand in for a token where there is none.
import { FreshetError, invalid } from "../storage/errors.ts";

const LOOPBACK = /^(localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}|\[::1\]|::1)$/i;
const PORT = /:\d+$/;

export function isLoopback(hostname: string): boolean {
  return LOOPBACK.test(hostname);
}

function checkOrigin(origin: string): string {
  const url = URL.parse(origin);
  if (origin === "*") return origin;
  if (url !== null && url.origin !== "null" && url.href === `${url.origin}/`) return url.origin;
  throw invalid(
    `Cannot allow the origin ${JSON.stringify(origin)}. Give one such as "https://app.example.com", or "*".`,
  );
}

export interface OriginRules {
  cors: readonly string[];
  /** No token is asked for, so a page of another site could act for its visitor. */
  open: boolean;
  /** Refuses other host names, which a page could point at this machine through DNS. */
  loopbackOnly: boolean;
}

export class Origins {
  readonly #rules: OriginRules;
  readonly #allowed: ReadonlySet<string>;

  constructor(rules: OriginRules) {
    this.#rules = rules;
    this.#allowed = new Set(rules.cors.map(checkOrigin));
  }

  /** Throws `forbidden` for a request that a stranger's page made. Answers a preflight, and else returns null. */
  screen(request: Request): Response | null {
    const { headers } = request;
    const origin = headers.get("origin");
    if (this.#rules.open) this.#refuseStrangers(request, origin);
    if (request.method !== "OPTIONS" || origin === null || !headers.has("access-control-request-method")) return null;
    if (!this.#allows(origin)) throw otherSite(origin);
    return new Response(null, {
      status: 204,
      headers: {
        "access-control-allow-methods": "GET, POST, PUT, PATCH, DELETE",
        "access-control-allow-headers":
          "authorization, content-type, content-encoding, idempotency-key, last-event-id, x-request-id, x-upload-length",
        "access-control-max-age": "7200",
      },
    });
  }

  /** Lets an allowed page read the response. */
  share(request: Request, response: Response): void {
    if (this.#allowed.size === 0) return;
    response.headers.append("vary", "Origin");
    const origin = request.headers.get("origin");
    if (origin === null || !this.#allows(origin)) return;
    response.headers.set("access-control-allow-origin", this.#allowed.has("*") ? "*" : origin);
    response.headers.set("access-control-expose-headers", "retry-after, x-request-id");
  }

  #allows(origin: string): boolean {
    return this.#allowed.has(origin) || this.#allowed.has("*");
  }

  #refuseStrangers({ headers, url }: Request, origin: string | null): void {
    const host = headers.get("host") ?? new URL(url).host;
    if (this.#rules.loopbackOnly && !isLoopback(host.replace(PORT, ""))) {
      throw new FreshetError(
        "forbidden",
        `Cannot answer for the host ${JSON.stringify(host)} without a token. Use 127.0.0.1, or set FRESHET_TOKEN.`,
      );
    }
    if (origin !== null) {
      if (!this.#allows(origin) && URL.parse(origin)?.host !== host.toLowerCase()) throw otherSite(origin);
      return;
    }
    // An image or a script tag sends no Origin. A link that opens a page of ours is harmless.
    const site = headers.get("sec-fetch-site");
    if (site === null || site === "same-origin" || site === "none") return;
    if (headers.get("sec-fetch-dest") !== "document") throw otherSite("another site");
  }
}

function otherSite(origin: string): FreshetError {
  return new FreshetError("forbidden", `Cannot answer a page of ${origin}. To allow it, name it in the cors option.`);
}
