// What goes to the server with a plain write: its `if`, its `returning` and its handle's columns, or a delete's `where`.
import { invalid } from "../../storage/errors.ts";
import { toNameHashes } from "../../storage/schema/declared_columns.ts";
import { toTypedJson } from "../wire/typed_json.ts";
import type { Ask } from "./transport.ts";

/** Nothing has checked them. */
export interface OutcomeOptions {
  if?: unknown;
  returning?: unknown;
}

/** Many proxies refuse a request line of over 8 KiB, which must hold the table, the columns and a key as well. */
export const URL_CONDITION_LENGTH_MAX = 2048;

const encoder = new TextEncoder();

function isTooLongForUrl(text: string): boolean {
  return encodeURIComponent(text).length > URL_CONDITION_LENGTH_MAX;
}

/** The parameters that tell an upsert which columns its handle's definition has. */
export function declaredQuery(names: ReadonlySet<string> | undefined): Ask["query"] {
  if (!names) return undefined;
  const declared = JSON.stringify([...names]);
  return isTooLongForUrl(declared) ? { declaredHashes: toNameHashes(names) } : { declared };
}

/** Some proxies drop the body of a DELETE, so only a condition that a URL could not hold goes there. */
export function carryingWhere(ask: Ask, where: unknown): Ask {
  const text = toTypedJson(where);
  if (!isTooLongForUrl(text)) return { ...ask, query: { where: text, typed: true } };
  return { ...ask, query: { typed: true }, body: `{"where":${text}}` };
}

/** `ask` with the condition before its rows. */
function withConditionInBody(ask: Ask, text: string): Ask {
  const condition = encoder.encode(text);
  const rows = ask.body instanceof Uint8Array ? ask.body : encoder.encode(ask.body as string);
  const body = new Uint8Array(condition.length + rows.length);
  body.set(condition);
  body.set(rows, condition.length);
  return { ...ask, query: { ...ask.query, ifBytes: condition.length }, body };
}

/**
 * Adds the options to a request that carries rows. They are read before this returns. What is not asked for is left out,
 * since a server of release 0.1 refuses these parameters.
 */
export function askingForOutcome({ if: condition, returning }: OutcomeOptions): (ask: Ask) => Ask {
  // In a URL, the string "true" would pass for true.
  if (returning !== undefined && typeof returning !== "boolean") {
    throw invalid("Cannot write with that returning: give true or false.", { option: "returning" });
  }
  const text = condition === undefined ? undefined : toTypedJson(condition);
  const isLong = text !== undefined && isTooLongForUrl(text);
  return (plain) => {
    const ask = {
      ...plain,
      query: { ...plain.query, if: isLong ? undefined : text, returning: returning || undefined },
    };
    return isLong ? withConditionInBody(ask, text) : ask;
  };
}
