// Holds the rows that a read found, and the groups of a view, to what the ledger allows.
import type { Row } from "../../model/rules.ts";
import { keyOf, show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import { lastRowOf } from "./history.ts";
import type { Ledger, Options, Place } from "./ledger.ts";
import { inLastVersion } from "./programs.ts";
import type { Ticks } from "./ttl.ts";

export interface Read {
  /** What it is called in a finding. */
  readonly what: string;
  readonly place: Place;
  readonly span: Ticks;
  readonly rows: readonly Row[];
  readonly where?: Row;
}

function whyNot(ledger: Ledger, row: Row, { span }: Read): string {
  const life = ledger.history.lives.find(({ versions }) => versions.some(({ after }) => show(after) === show(row)));
  if (!life) return "a row that was never written";
  if (!ledger.ttl.mayBeLive(row, span)) return "an expired row";
  const isErased = ledger.erasures.some((one) =>
    one.span.end < span.start && ledger.matches(one.where, lastRowOf(life))
  );
  return isErased ? "an erased row" : "a row that is not there";
}

export function checkRead(ledger: Ledger, read: Read): void {
  const { what, place, span, where = {} } = read;
  const by = `${what} (@${span.start}-${span.end})`;
  const left = read.rows.map(inLastVersion);
  // A scan keeps the columns that the table had when it began.
  const unread = Object.fromEntries(
    ["a", "b"].filter((name) => read.rows.some((row) => !(name in row))).map((name) => [name, null]),
  );
  const subjects = ledger.optionsIn(place, span)
    .map((options) => options.map((row) => ledger.matches(where, row) ? show({ ...row, ...unread }) : null));
  const lacking: string[] = [];
  // A row that was written twice is first taken for the copy that must be there.
  for (const options of subjects.toSorted((a, b) => Number(a.includes(null)) - Number(b.includes(null)))) {
    const at = left.findIndex((row) => options.includes(show(row)));
    if (at >= 0) left.splice(at, 1);
    else if (!options.includes(null)) lacking.push(options.join(" or "));
  }
  for (const row of left) assert.fail(`${by} has ${whyNot(ledger, row, read)}: ${show(row)}`);
  for (const row of lacking) assert.fail(`${by} lacks a row: ${row}`);
  if (place === "table" && ledger.isKeyed) countHidden(ledger, read);
}

function countHidden({ history, ttl, cluster }: Ledger, { span, where = {} }: Read): void {
  const isHidden = (life) =>
    life.versions.at(-1).tick < span.start && (life.end?.tick ?? Infinity) > span.end &&
    !ttl.mayBeLive(lastRowOf(life), span) && (!("id" in where) || keyOf(where) === keyOf(lastRowOf(life)));
  if (history.lives.some(isHidden)) cluster.count("expiry: a read passes over an expired row");
}

/** The rows that are surely there, and those that may or may not be. */
export function splitOptions(subjects: readonly Options[]): { sure: Row[]; unsure: Row[] } {
  const isSure = (options: Options): boolean => new Set(options.map(show)).size === 1;
  const [sure, unsure] = [subjects.filter(isSure).map(([row]) => row), subjects.filter((one) => !isSure(one)).flat()];
  return { sure: sure.filter((row) => row !== null), unsure: unsure.filter((row) => row !== null) };
}
