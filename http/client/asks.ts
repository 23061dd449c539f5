// The parts that requests are made of.
import { checkOptionNames } from "../../actors/api/options.ts";
import type * as api from "../../actors/api/types.ts";
import { invalid } from "../../storage/errors.ts";
import { randomId } from "../../storage/host.ts";
import { toTypedJson } from "../wire/typed_json.ts";
import { type Ask, clientHost } from "./transport.ts";

/** What a header carries unchanged. */
const HEADER_SAFE = /^[!-~]([ -~]*[!-~])?$/;

/** A name as one part of a path. URLs have no way to spell "." or "..". */
export function pathPart(what: string, name: unknown): string {
  if (typeof name === "string" && !/^\.{0,2}$/.test(name) && name.isWellFormed()) return encodeURIComponent(name);
  throw invalid(`Cannot use ${JSON.stringify(name)} as ${what}. Use 1 to 128 of A-Z a-z 0-9 _ -.`);
}

export function tablePath(name: string): string {
  return `/v1/tables/${pathPart("a table's name", name)}`;
}

/** A request whose body is `value` as typed JSON. */
export function typedAsk(method: Ask["method"], path: string, value: unknown, repeat: Ask["repeat"]): Ask {
  return { method, path, query: { typed: true }, body: toTypedJson(value), repeat };
}

/** `ask` with an idempotency key and a call id, which make it safe to repeat. */
export function idempotent(ask: Ask, idempotencyKey = randomId(clientHost) + randomId(clientHost)): Ask {
  if (typeof idempotencyKey !== "string" || !idempotencyKey.isWellFormed()) {
    throw invalid("Cannot use that idempotency key. Give a string with no lone surrogate.");
  }
  const carrier = HEADER_SAFE.test(idempotencyKey)
    ? { headers: { ...ask.headers, "idempotency-key": idempotencyKey } }
    : { query: { ...ask.query, idempotencyKey } };
  return { ...ask, ...carrier, idempotencyKey, callId: randomId(clientHost) };
}

export function maintainAsk(path: string, options: api.MaintainOptions): Ask {
  checkOptionNames("maintain", options);
  const { budgetMs, signal } = options;
  const query = { budgetMs: budgetMs === undefined || budgetMs === Infinity ? undefined : Math.ceil(budgetMs) };
  return { method: "POST", path, query, repeat: "always", extraMs: Infinity, signal };
}
