// How a route is declared. One declaration gives its access check, its validation, its metrics and its OpenAPI entry.
// Not `OpenAPIHono.openapi`: measured, it adds 20-45% to an upsert's CPU, reads bodies unbounded and rounds int64s.
import type { EmbeddedDatabase } from "../actors/api/database.ts";
import type { ServedTable } from "../actors/api/served_table.ts";
import type { EmbeddedTable } from "../actors/api/table.ts";
import { invalid } from "../storage/errors.ts";
import { parseJson } from "../storage/formats/json/parse.ts";
import { type DeclaredColumns, fromNameHashes } from "../storage/schema/declared_columns.ts";
import { z } from "../storage/schema/zod.ts";
import { type Authenticator, demand, type Grant, type Need } from "./access.ts";
import { type Bodies, type BodyLimit, checkJsonExpansion, type Holder } from "./bodies.ts";
import { accepts, type Context, Hono } from "./hono.ts";
import type { FollowerTokens } from "./follower_tokens.ts";
import { failureFields, type Log } from "./log.ts";
import { RouteCounts } from "./metrics.ts";
import type { DeclaredRoute, RouteDocs } from "./openapi.ts";
import { Reach } from "./reach.ts";
import type { Uploads } from "./uploads.ts";
import type { Waits } from "./waits.ts";
import { fromWireError, STATUS_OF_CODE, toWireError, type WireError } from "./wire/errors.ts";
import { decodeUtf8 } from "./wire/lines.ts";
import { streamOf } from "./wire/streams.ts";
import { fromTypedJson } from "./wire/typed_json.ts";

/** What is known of one request, for its log entry. */
export interface Exchange extends Holder {
  readonly id: string;
  /** As it was sent. Routes see a HEAD as a GET. */
  readonly method: string;
  counts: RouteCounts;
  table: string | undefined;
}

/** The database is not among them. A route gets that only through its caller's `Reach`. */
interface Services {
  readonly authenticator: Authenticator;
  readonly followerTokens: FollowerTokens;
  readonly bodies: Bodies;
  readonly uploads: Uploads;
  readonly waits: Waits;
  readonly log: Log;
}

type Env = { Bindings: Exchange };

/** Parameters that every route takes. */
const COMMON_QUERY = {
  access_token: z.string().optional(),
  int64: z.enum(["string", "number"]).optional(),
  typed: z.stringbool().optional(),
};

type Query<Shape extends z.ZodRawShape> = z.output<z.ZodObject<Shape>>;

/** A call to a route whose own parameters are `Shape`. */
export type CallWith<Shape extends z.ZodRawShape> = RouteCall<Query<Shape>>;

const NOBODY: Grant = { tables: [], can: [] };

// A client gives all the attempts of one call the same id, so that the server can tell its retry from a user's repeat.
// The id travels as a parameter of Accept. Release 0.1 refuses an unknown query parameter, and its CORS rules, like
// those of a gateway in front, would make a browser refuse a new header.
const CALL_PARAMETER = /;\s*call=([^\s;,]*)/i;
const CALL_ID = /^[\w-]{8,64}$/;

/** Throws `invalid`, naming the field, unless `input` fits. `what` is the part of the request that it is. */
export function check<T>(schema: z.ZodType<T>, input: unknown, what: string): T {
  const { data, error } = schema.safeParse(input);
  if (error === undefined) return data;
  const unknown = error.issues.find((issue) => issue.code === "unrecognized_keys");
  if (unknown?.path.length === 0 && schema instanceof z.ZodObject) {
    const field = unknown.keys[0].slice(0, 80);
    const names = Object.keys(schema.shape).join(", ");
    throw invalid(`Cannot use the ${what}: ${JSON.stringify(field)} is unknown. It takes ${names}.`, { field });
  }
  const [{ path, message }] = error.issues;
  const field = path.map(String).join(".");
  const value = path.reduce((parent, key) => (parent as Record<PropertyKey, unknown> | undefined)?.[key], input);
  const shown = typeof value === "string" ? JSON.stringify(value.slice(0, 80)) : typeof value === "number" ? value : "";
  const where = field && `${field}${shown === "" ? "" : ` is ${shown}`}: `;
  throw invalid(`Cannot use the ${what}: ${where}${message.slice(0, 300)}. See /openapi.json.`, field ? { field } : {});
}

function queryOf(url: string): Record<string, string> {
  const entries = [...new URLSearchParams(url.slice(url.indexOf("?")))];
  const query = Object.fromEntries(entries);
  if (Object.keys(query).length === entries.length) return query;
  throw invalid("Cannot use the query: a parameter is repeated. Give each once, and list columns as a,b.");
}

/** One admitted request. */
export class RouteCall<Q = unknown> {
  constructor(
    readonly services: Services,
    readonly context: Context<Env>,
    readonly grant: Grant,
    readonly reach: Reach,
    readonly query: Q & Query<typeof COMMON_QUERY>,
  ) {}

  get request(): Request {
    return this.context.req.raw;
  }

  /** The table in the path, as the caller may see it. */
  get table(): ServedTable {
    return this.reach.table(this.param("table"), this.callId, this.#declared);
  }

  /** The table in the path, with all its rows. Throws `forbidden` for a row token. */
  get wholeTable(): EmbeddedTable {
    return this.reach.wholeTable(this.param("table"), this.callId, this.#declared);
  }

  /** Only a route that takes `declaredQuery` can have any. */
  get #declared(): DeclaredColumns | undefined {
    const { declared, declaredHashes } = this.query as { declared?: string[]; declaredHashes?: string };
    if (declaredHashes === undefined) return declared && new Set(declared);
    if (declared === undefined) return fromNameHashes(declaredHashes);
    throw invalid("Cannot use both declared and declaredHashes. Send one of them.");
  }

  /** What a client's attempts of one call share. */
  get callId(): string | undefined {
    const callId = CALL_PARAMETER.exec(this.header("accept") ?? "")?.[1];
    if (callId === undefined || CALL_ID.test(callId)) return callId;
    throw invalid("Cannot use the call id in the Accept header. Use 8 to 64 of A-Z a-z 0-9 _ -.");
  }

  param(name: string): string {
    return this.context.req.param(name)!;
  }

  header(name: string): string | undefined {
    return this.request.headers.get(name) ?? undefined;
  }

  /** For a need that depends on what is asked. */
  demand(need: Need): void {
    demand(this.grant, need, this.context.env.table);
  }

  /** Of `offers`, the first being the default, the media type that the Accept header likes best. */
  accepted<T extends string>(offers: readonly T[]): T | undefined {
    if (!this.header("accept")) return offers[0];
    const type = accepts(this.context, { header: "Accept", supports: [...offers, "*/*"], default: "" });
    return type === "*/*" ? offers[0] : offers.find((offer) => offer === type);
  }

  /** JSON that holds users' values, whose long numbers stay exact. */
  parse(text: string): unknown {
    return this.query.typed ? fromTypedJson(text) : parseJson(text);
  }

  /** The body, as JSON whatever its Content-Type says. */
  async json<T>(schema: z.ZodType<T>, limit?: BodyLimit): Promise<T> {
    const bytes = await this.services.bodies.read(this.request, this.context.env, limit);
    checkJsonExpansion(bytes);
    return check(schema, this.parse(decodeUtf8(bytes)), "body");
  }

  /** A reply's body. A failure breaks the connection, so that no reader takes a part for the whole. */
  stream(chunks: AsyncIterable<Uint8Array | string>, onCancel: () => void): ReadableStream<Uint8Array> {
    return streamOf(this.#breakingOnFailure(chunks), onCancel);
  }

  async *#breakingOnFailure<T>(chunks: AsyncIterable<T>): AsyncGenerator<T> {
    try {
      yield* chunks;
    } catch (error) {
      throw fromWireError(this.failedLate(error));
    }
  }

  /** Logs a failure that came after the status was sent, and returns what the caller may be told. */
  failedLate(error: unknown): WireError {
    const { id: requestId, counts, table } = this.context.env;
    const told = toWireError(error, requestId);
    const fields = STATUS_OF_CODE[told.code] >= 500
      ? { level: "error" as const, ...failureFields(error) }
      : { level: "info" as const, code: told.code };
    this.services.log({ time: Date.now(), event: "stream_failed", requestId, ...counts.labels, table, ...fields });
    return told;
  }
}

export class Api {
  readonly app: Hono<Env> = new Hono<Env>();
  readonly counts: RouteCounts[] = [];
  readonly routes: DeclaredRoute[] = [];
  readonly #db: EmbeddedDatabase;

  /** `basePath` comes before every path. It is empty, or like `/db`. */
  constructor(db: EmbeddedDatabase, readonly services: Services, readonly basePath: string) {
    this.#db = db;
  }

  /** Adds a route of the documented API. */
  route<Q extends z.ZodRawShape = Record<never, never>>(
    method: DeclaredRoute["method"],
    path: string,
    docs: RouteDocs & { query?: Q },
    answer: (call: CallWith<Q>) => Response | Promise<Response>,
  ): void {
    this.routes.push({ ...docs, method, path });
    const schema = z.strictObject({ ...docs.query, ...COMMON_QUERY }) as z.ZodType as z.ZodType<CallWith<Q>["query"]>;
    const noQuery = schema.safeParse({}).data;
    this.mount(method, path, docs.need, (context, grant, reach) => {
      const { url } = context.req.raw;
      const query = url.includes("?") ? check(schema, queryOf(url), "query") : noQuery ?? check(schema, {}, "query");
      return answer(new RouteCall(this.services, context, grant, reach, query));
    });
  }

  /** Adds a path that is counted and guarded, and leaves the rest to `answer`. */
  mount(
    method: string,
    path: string,
    need: Need,
    answer: (context: Context<Env>, grant: Grant, reach: Reach) => Response | Promise<Response>,
  ): void {
    const counts = this.countsFor(method.toUpperCase(), path);
    const namesTable = path.includes("{table}");
    const admit = (context: Context<Env>, grant: Grant): Response | Promise<Response> => {
      demand(grant, need, context.env.table);
      return answer(context, grant, new Reach(this.#db, grant));
    };
    const pattern = this.basePath + path.replaceAll(/{(\w+)}/g, ":$1");
    this.app.on(method, pattern, (context): Response | Promise<Response> => {
      context.env.counts = counts;
      if (namesTable) context.env.table = context.req.param("table");
      const grant = need === "nothing" ? NOBODY : this.services.authenticator.identify(context.req.raw);
      return grant instanceof Promise ? grant.then((known) => admit(context, known)) : admit(context, grant);
    });
  }

  countsFor(method: string, route: string): RouteCounts {
    const counts = new RouteCounts(method, route);
    this.counts.push(counts);
    return counts;
  }
}

export const JSON_HEADERS = { "content-type": "application/json" } as const;

export function json(value: unknown, status = 200): Response {
  return new Response(JSON.stringify(value), { status, headers: JSON_HEADERS });
}

export function noContent(): Response {
  return new Response(null, { status: 204 });
}
