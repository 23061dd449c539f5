// Refuses misspelt options, for the embedded engine and the HTTP client alike. It uses nothing of Deno.
// A name that some other call takes is let through, since programs pass one bag of options to several calls.
import { invalid } from "../../storage/errors.ts";
import type { SourceOptions } from "../../storage/formats/source_types.ts";
import { copyOf } from "../../storage/schema/copy.ts";
import { isPlainObject, show } from "../../storage/schema/untrusted.ts";
import type { BulkRequest } from "../bulk/plan.ts";
import type { WatchQuery } from "../feed/watch/plan.ts";
import type * as api from "./types.ts";

const SHOWN_CHARS_MAX = 80;

/** Its argument does not compile unless it has every option of `T`, and no other. */
function namesOf<T>(options: Record<keyof T, true>): readonly string[] {
  return Object.keys(options);
}

const ABORTABLE = { signal: true } as const;
const WRITE = { idempotencyKey: true, ...ABORTABLE } as const;
const READING: Record<keyof Omit<SourceOptions, "onReject">, true> = {
  format: true,
  rename: true,
  ignoreUnknown: true,
  decimal: true,
  dateOrder: true,
  separator: true,
  encoding: true,
  nulls: true,
  header: true,
  skipLines: true,
  quote: true,
  escape: true,
  rowsAt: true,
  epoch: true,
  sheet: true,
};
const WRITE_NAMES = namesOf<api.WriteOptions>(WRITE);
const SCAN_NAMES = namesOf<api.ScanOptions>({
  columns: true,
  where: true,
  orderBy: true,
  reverse: true,
  limit: true,
  after: true,
  fresh: true,
  ...ABORTABLE,
});

const OPTIONS_OF_CALL = {
  append: WRITE_NAMES,
  upsert: [...WRITE_NAMES, "if", "returning"],
  insert: [...WRITE_NAMES, "returning"],
  patch: [...WRITE_NAMES, "if", "returning"],
  delete: ["columns", ...WRITE_NAMES, "if", "returning"],
  deleteWhere: namesOf<api.Abortable>(ABORTABLE),
  erase: namesOf<api.Abortable>(ABORTABLE),
  createTable: namesOf<api.CreateOptions>({ evolve: true }),
  commit: WRITE_NAMES,
  scan: SCAN_NAMES,
  scanArrow: SCAN_NAMES,
  page: SCAN_NAMES,
  explain: SCAN_NAMES,
  aggregate: namesOf<api.AggregateOptions>({
    where: true,
    groupBy: true,
    select: true,
    timeZone: true,
    fresh: true,
    orderBy: true,
    limit: true,
    ...ABORTABLE,
  }),
  changes: namesOf<api.ChangesOptions>({
    from: true,
    columns: true,
    where: true,
    follow: true,
    limit: true,
    consumer: true,
    leaseMs: true,
    fresh: true,
    ...ABORTABLE,
  }),
  watch: SCAN_NAMES.filter((name) => name !== "after"),
  consume: namesOf<api.ConsumeOptions>({
    group: true,
    where: true,
    from: true,
    attempts: true,
    deadLetter: true,
    concurrency: true,
    leaseMs: true,
    ...ABORTABLE,
  }),
  import: namesOf<api.ImportOptions>({ op: true, onProgress: true, onReject: true, ...READING, ...WRITE }),
  load: namesOf<api.LoadOptions>({ mode: true, buckets: true, ...READING, ...WRITE }),
  rescale: namesOf<Parameters<api.Table["rescale"]>[0]>({ buckets: true, where: true, ...ABORTABLE }),
  maintain: namesOf<api.MaintainOptions>({ budgetMs: true, ...ABORTABLE }),
  backup: namesOf<api.Abortable>(ABORTABLE),
  restore: namesOf<api.RestoreOptions>({ tables: true, rename: true, ...ABORTABLE }),
  // These two go on to refuse every name that is not their own.
  planBulk: namesOf<BulkRequest>({ mode: true, statistics: true, buckets: true }),
  createToken: namesOf<api.TokenRequest>({ tables: true, can: true, where: true, expiresIn: true }),
} as const;

/** A call that passed over one of these would write what it was told not to, or answer another question. */
const NEVER_IGNORED = ["if", "returning", "orderBy", "reverse", "groupBy", "select"];
const MAY_BE_IGNORED: ReadonlySet<string> = new Set(
  Object.values(OPTIONS_OF_CALL).flat().filter((name) => !NEVER_IGNORED.includes(name)),
);

/** Throws `invalid` if `options` has a name that no call takes, or one that this one does not and must not pass over. */
export function checkOptionNames(call: keyof typeof OPTIONS_OF_CALL, options: unknown): void {
  if (typeof options === "string" || Array.isArray(options)) {
    throw invalid(`Cannot call ${call}(): its options must be an object. It takes ${listed(call)}.`);
  }
  // `rows.map(write)` passes an index here.
  if (typeof options !== "object" || options === null) return;
  for (const name of Object.keys(options)) {
    if (MAY_BE_IGNORED.has(name) || (OPTIONS_OF_CALL[call] as readonly string[]).includes(name)) continue;
    if (NEVER_IGNORED.includes(name) && asksForNothing(name, options)) continue;
    throw unknownOption(call, name);
  }
}

function unknownOption(call: keyof typeof OPTIONS_OF_CALL, name: string): Error {
  const option = name.slice(0, SHOWN_CHARS_MAX);
  const message = `Cannot call ${call}() with the option ${JSON.stringify(option)}. It takes ${listed(call)}.`;
  return invalid(message, { option });
}

/**
 * A lookup takes this and `fresh`. Other names are not refused: lookups took no options in release 0.1, where a program may
 * pass them anything, as `keys.map(get)` does.
 */
export function staleMsIn(options: api.LookupOptions | undefined): number {
  const staleMs: unknown = options?.staleMs;
  if (staleMs === undefined) return 0;
  // JSON has no infinity.
  if (typeof staleMs === "number" && staleMs >= 0) return Math.min(staleMs, Number.MAX_SAFE_INTEGER);
  const shown = typeof staleMs === "number" ? staleMs : `of type ${staleMs === null ? "null" : typeof staleMs}`;
  throw invalid(`Cannot look up with staleMs ${shown}: use a number of milliseconds, 0 or more.`, {
    option: "staleMs",
  });
}

/**
 * Every other name is refused, even one that some other call takes. These calls would pass over a `limit` or an
 * `idempotencyKey`, and remove more than was meant.
 */
export function checkRemovalOptions(call: "deleteWhere" | "erase", options: unknown): void {
  checkOptionNames(call, options);
  if (typeof options !== "object" || options === null) return;
  const stray = Object.entries(options).find(([name, value]) => name !== "signal" && value !== undefined);
  if (stray) throw unknownOption(call, stray[0]);
}

/** A copy of the options that pick and rename tables. The restore checks the names in them against its backup. */
export function restoreChoiceIn(options: api.RestoreOptions): Pick<api.RestoreOptions, "tables" | "rename"> {
  checkOptionNames("restore", options);
  const { tables, rename } = options;
  const areNames = (values: unknown[]): boolean => values.every((name) => typeof name === "string");
  if (tables !== undefined && !(Array.isArray(tables) && areNames(Array.from(tables)))) {
    throw invalid("Cannot restore those tables: give an array of their names.", { option: "tables" });
  }
  if (rename !== undefined && !(isPlainObject(rename) && areNames(Object.values(rename)))) {
    throw invalid('Cannot restore with that rename: give an object such as {old: "new"}.', { option: "rename" });
  }
  return copyOf({ tables, rename });
}

/** `map` and `forEach` pass a key of any type in place of the options, and then their `collection`. */
export function evolveIn(options: api.CreateOptions | undefined, collection?: unknown): boolean {
  if (collection !== undefined) return false;
  checkOptionNames("createTable", options);
  const { evolve = false }: { evolve?: unknown } = typeof options === "object" && options || {};
  if (typeof evolve === "boolean") return evolve;
  throw invalid(`Cannot create a table with evolve: ${show(evolve)}. Give true or false.`, { option: "evolve" });
}

export function watchQueryIn(options: api.WatchOptions): WatchQuery {
  checkOptionNames("watch", options);
  const { columns, where, orderBy, reverse, limit } = options;
  return copyOf({ columns, where, orderBy, reverse, limit });
}

export function freshIn(options: { readonly fresh?: unknown } | undefined): boolean {
  const { fresh = false } = options ?? {};
  if (typeof fresh === "boolean") return fresh;
  throw invalid(`Cannot read with a fresh of type ${fresh === null ? "null" : typeof fresh}: use true or false.`, {
    option: "fresh",
  });
}

function asksForNothing(name: string, options: object): boolean {
  const value: unknown = Reflect.get(options, name);
  return value === undefined || (value === false && (name === "returning" || name === "reverse"));
}

function listed(call: keyof typeof OPTIONS_OF_CALL): string {
  return OPTIONS_OF_CALL[call].join(", ");
}
