// The HTTP API as one fetch function: screens a request, routes it, and counts and logs the reply.
import { EmbeddedDatabase } from "../actors/api/database.ts";
import type { Database } from "../actors/api/types.ts";
import { FreshetError, hasCode, invalid, isPassing } from "../storage/errors.ts";
import { randomId, systemHost } from "../storage/host.ts";
import { MIB } from "../storage/limits.ts";
import { show } from "../storage/schema/untrusted.ts";
import { Authenticator } from "./access.ts";
import { Api, type Exchange, json } from "./api.ts";
import { Bodies } from "./bodies.ts";
import { interruptedStream } from "./event_stream.ts";
import { FollowerTokens } from "./follower_tokens.ts";
import { catalogError, isForCatalog } from "./iceberg.ts";
import { failureFields, type LogEntry, logErrorsToConsole } from "./log.ts";
import { Origins } from "./origins.ts";
import { addAdminRoutes } from "./routes/admin.ts";
import { addAggregateRoute } from "./routes/aggregates.ts";
import { addAtomicRoute } from "./routes/atomic.ts";
import { addBulkRoutes } from "./routes/bulk.ts";
import { addChangeRoutes } from "./routes/changes.ts";
import { addConsumerRoutes } from "./routes/consumers.ts";
import { addFileRoutes } from "./routes/files.ts";
import { addGroupRoutes } from "./routes/groups.ts";
import { addLookupRoute } from "./routes/lookup.ts";
import { addRemovalRoutes } from "./routes/removals.ts";
import { addScanRoutes } from "./routes/scans.ts";
import { addServiceRoutes, noRoute } from "./routes/service.ts";
import { addSharedPollRoute } from "./routes/shared_poll.ts";
import { addTableRoutes } from "./routes/tables.ts";
import { addWatchRoute } from "./routes/watch.ts";
import { addWriteRoute } from "./routes/writes.ts";
import { Uploads } from "./uploads.ts";
import { Waits } from "./waits.ts";
import { STATUS_OF_CODE, toWireError, type WireError } from "./wire/errors.ts";
import { checkOptions, type OptionRules } from "./wire/options.ts";

/** Answers the HTTP API. Pass it to `Deno.serve`, or to `connect` as its `fetch`. */
export type Handler = (request: Request) => Promise<Response>;

/** Options of `createHandler`. */
export interface HandlerOptions {
  /** The admin's bearer token. */
  token?: string;
  /** With no `token`, lets every caller do everything. Pages of other sites are still refused. Default: false. */
  public?: boolean;
  /** With no `token`, also refuses a Host header that is not loopback. Default: false. */
  loopbackOnly?: boolean;
  /** The origins whose pages may call the API, or `"*"` for all. Default: none. */
  cors?: string | readonly string[];
  /** The path under which requests arrive, such as `"/db"`. Every route and the console move there. Default: none. */
  basePath?: string;
  /** Takes an entry for every request. Default: the server's own failures go to the console. */
  log?: (entry: LogEntry) => void;
  /** The bytes of request bodies held at once, past which more are `overloaded`. Default: 128 MiB. */
  bodyBudgetBytes?: number;
  /** The imports, loads, restores and bulk writers under way, past which more are `overloaded`. Default: 64. */
  uploadsMax?: number;
  /** The long polls and event streams open at once, past which more are `overloaded`. Default: 10,000. */
  followersMax?: number;
  /** Ends long polls and event streams, and makes new requests `unavailable`, so that a server can drain. */
  signal?: AbortSignal;
}

const OPTIONS: OptionRules<HandlerOptions> = {
  token: null,
  public: null,
  loopbackOnly: null,
  cors: null,
  basePath: null,
  log: null,
  bodyBudgetBytes: 0,
  uploadsMax: 0,
  followersMax: 0,
  signal: null,
};
const ROUTES = [
  addTableRoutes,
  addWriteRoute,
  addRemovalRoutes,
  addAtomicRoute,
  addLookupRoute,
  addScanRoutes,
  addAggregateRoute,
  addChangeRoutes,
  addSharedPollRoute,
  addWatchRoute,
  addConsumerRoutes,
  addGroupRoutes,
  addFileRoutes,
  addBulkRoutes,
  addAdminRoutes,
  addServiceRoutes,
];
const REQUEST_ID = /^[\w.:-]{1,64}$/;
const TABLE_NAME = /^[\w-]{1,128}$/;
/** Parts that a URL carries unchanged, and that the router takes for no pattern. */
const BASE_PATH = /^(\/(?!\.\.?(\/|$))[\w.~-]+)*\/?$/;

/** Empty, or with a slash at its start and none at its end. */
function basePathOf({ basePath = "" }: HandlerOptions): string {
  if (typeof basePath === "string" && BASE_PATH.test(basePath)) return basePath.replace(/\/$/, "");
  throw invalid(`Cannot serve under ${show(basePath)}. Give a basePath such as "/db", of A-Z a-z 0-9 _ . ~ - and /.`);
}

function adminTokenOf({ token, public: isPublic }: HandlerOptions): string | undefined {
  if (!token) {
    if (isPublic === true) return undefined;
    throw invalid("Cannot serve without a token. Pass { token }, or { public: true } to let every caller in.");
  }
  if (/^[!-~]+$/.test(token)) return token;
  throw invalid("Cannot use the admin token: a header could not carry it. Use printable ASCII with no spaces.");
}

function stopping(): FreshetError {
  return new FreshetError("unavailable", "Cannot answer: the server is stopping. Try again.");
}

function errorResponse(error: WireError, forCatalog: boolean): Response {
  const response = forCatalog ? catalogError(error) : json({ error }, STATUS_OF_CODE[error.code]);
  if (isPassing(error.code)) response.headers.set("retry-after", "1");
  if (error.code === "unauthorized") response.headers.set("www-authenticate", "Bearer");
  return response;
}

function entryOf({ id, method, counts, table }: Exchange, status: number, ms: number, failure: unknown): LogEntry {
  const entry: LogEntry = {
    time: Date.now(),
    level: status >= 500 ? "error" : "info",
    event: "request",
    requestId: id,
    method,
    route: counts.labels.route,
    table: table !== undefined && TABLE_NAME.test(table) ? table : undefined,
    status,
    ms: Math.round(ms * 100) / 100,
  };
  if (failure === undefined) return entry;
  // The message of a caller's mistake quotes their data, so only its code is logged.
  return { ...entry, ...status >= 500 ? failureFields(failure) : { code: toWireError(failure, id).code } };
}

/**
 * Makes the HTTP API of a database that `open` returned. It throws with no `token`, unless `public` is true.
 *
 * ```ts ignore
 * Deno.serve({ hostname: "127.0.0.1" }, createHandler(db, { token: Deno.env.get("FRESHET_TOKEN") }));
 * ```
 */
export function createHandler(db: Database, options: HandlerOptions = {}): Handler {
  checkOptions("serve", options, OPTIONS);
  const token = adminTokenOf(options);
  if (!(db instanceof EmbeddedDatabase)) throw invalid("Cannot serve this database. Pass one that open() returned.");
  const { cors = [], loopbackOnly = false, log = logErrorsToConsole, signal } = options;
  const origins = new Origins({ cors: [cors].flat(), open: token === undefined, loopbackOnly });
  const authenticator = new Authenticator(token, db.tokens);
  const followerTokens = new FollowerTokens(authenticator);
  const bodies = new Bodies(options.bodyBudgetBytes ?? 128 * MIB);
  const uploads = new Uploads(options.uploadsMax ?? 64);
  const waits = new Waits(options.followersMax ?? 10_000, signal);
  const api = new Api(db, { authenticator, followerTokens, bodies, uploads, waits, log }, basePathOf(options));
  for (const add of ROUTES) add(api);
  const { app } = api;
  // Hono would answer a failure itself. It goes on to the one `catch` below.
  app.onError((error) => Promise.reject(error));
  app.notFound(async (context) => {
    await authenticator.identify(context.req.raw);
    throw noRoute(context, api.basePath);
  });

  /** Hono would answer a HEAD too, but leave the stream behind it open. */
  async function head({ url, headers }: Request, exchange: Exchange): Promise<Response> {
    const response = await app.fetch(new Request(url, { headers }), exchange);
    await response.body?.cancel();
    return new Response(null, response);
  }

  const unrouted = api.countsFor("ALL", "none");
  const idPrefix = `${randomId(systemHost)}.`;
  let requests = 0;
  return async (request) => {
    const start = performance.now();
    requests++;
    const offeredId = request.headers.get("x-request-id");
    const id = offeredId !== null && REQUEST_ID.test(offeredId) ? offeredId : idPrefix + requests;
    const { method } = request;
    const exchange: Exchange = { id, method, counts: unrouted, table: undefined, heldBytes: 0 };
    let response: Response;
    let failure: unknown;
    try {
      if (signal?.aborted) throw stopping();
      response = await (origins.screen(request) ?? (method === "HEAD" ? head : app.fetch)(request, exchange));
    } catch (error) {
      // A body that the stop cut short, or a database that it closed, is not the caller's mistake.
      failure = signal?.aborted && hasCode(error, "invalid") ? stopping() : error;
      response = errorResponse(toWireError(failure, id), isForCatalog(request, api.basePath));
      if (method === "HEAD") response = new Response(null, response);
    }
    bodies.release(exchange);
    // An interrupted stream is counted and logged as the error that it stands for.
    const { status } = response;
    if (failure !== undefined) response = interruptedStream(request, toWireError(failure, id)) ?? response;
    if (!response.headers.has("cache-control")) response.headers.set("cache-control", "no-store");
    response.headers.set("x-request-id", id);
    const ms = performance.now() - start;
    exchange.counts.add(status, ms);
    if (options.log || status >= 500) log(entryOf(exchange, status, ms, failure));
    return origins.share(request, response);
  };
}
