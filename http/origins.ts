// Which web pages may call the server: CORS, and the checks that stand in for a token where there is none.
import { FreshetError, invalid } from "../storage/errors.ts";
import { cors, Hono } from "./hono.ts";

const LOOPBACK = /^(localhost|127(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}|\[::1\]|::1)$/i;
const PORT = /:\d+$/;
const REQUEST_HEADERS = [
  "authorization",
  "content-type",
  "content-encoding",
  "idempotency-key",
  "last-event-id",
  "x-request-id",
  "x-upload-length",
];

function isPreflight({ method, headers }: Request): boolean {
  return method === "OPTIONS" && headers.has("origin") && headers.has("access-control-request-method");
}

export function isLoopback(hostname: string): boolean {
  return LOOPBACK.test(hostname);
}

function checkOrigin(origin: string): string {
  if (origin === "*") return origin;
  const url = URL.parse(origin);
  if (url !== null && url.origin !== "null" && url.href === `${url.origin}/`) return url.origin;
  throw invalid(
    `Cannot allow the origin ${JSON.stringify(origin)}. Give one such as "https://app.example.com", or "*".`,
  );
}

interface OriginRules {
  cors: readonly string[];
  /** No token is asked for, so a page of another site could act for its visitor. */
  open: boolean;
  /** Refuses other host names, which a page could point at this machine through DNS. */
  loopbackOnly: boolean;
}

export class Origins {
  readonly #allowed: ReadonlySet<string>;
  /** Hono's middleware copies each reply twice, so it has an app of its own, which only pages' requests reach. */
  readonly #cors = new Hono<{ Bindings: { response: Response } }>();

  constructor(private readonly rules: OriginRules) {
    this.#allowed = new Set(rules.cors.map(checkOrigin));
    const middleware = cors({
      origin: (origin) => this.#allowed.has("*") ? "*" : origin,
      allowMethods: ["GET", "POST", "PUT", "PATCH", "DELETE"],
      allowHeaders: REQUEST_HEADERS,
      exposeHeaders: ["retry-after", "x-request-id"],
      maxAge: 7200,
    });
    this.#cors.use(middleware).all("*", ({ env }) => env.response);
  }

  /** Throws `forbidden` for a request that a stranger's page made. Answers a preflight, and else returns null. */
  screen(request: Request): Response | Promise<Response> | null {
    const origin = request.headers.get("origin");
    if (this.rules.open) this.#refuseStrangers(request, origin);
    if (origin === null || !isPreflight(request)) return null;
    if (!this.#allows(origin)) throw otherSite(origin);
    return this.#cors.fetch(request);
  }

  /** The response, which an allowed page may now read. */
  share(request: Request, response: Response): Response | Promise<Response> {
    if (this.#allowed.size === 0) return response;
    const origin = request.headers.get("origin");
    // A preflight has been through the middleware, and its answer is the same whatever headers it asks for.
    if (isPreflight(request)) response.headers.set("vary", "Origin");
    else if (origin !== null && this.#allows(origin)) {
      return this.#cors.request("/", { headers: { origin } }, { response });
    } else response.headers.append("vary", "Origin");
    return response;
  }

  #allows(origin: string): boolean {
    return this.#allowed.has(origin) || this.#allowed.has("*");
  }

  #refuseStrangers({ headers, url }: Request, origin: string | null): void {
    const host = headers.get("host") ?? new URL(url).host;
    if (this.rules.loopbackOnly && !isLoopback(host.replace(PORT, ""))) {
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
