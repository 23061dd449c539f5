// Gives a program the numbers that its definition promises, for the embedded engine and the HTTP client alike. It uses
// nothing of Deno.
//
// Of all widenings only int32 to int64 changes what TypeScript reads, from a number to a bigint, on which `row.n + 1`
// throws. So a handle that came from `evolve` turns those back. One that no number holds exactly stays a bigint.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import type * as api from "./types.ts";

type ReadRow = Record<string, unknown>;
type Names = readonly string[];
type NamedResults = Pick<api.AggregateOptions, "groupBy" | "select">;

/** The functions whose result has the type of their column. */
const SAME_TYPE = /^\s*(?:(?:min|max)\s*\(|truncate\s*\([^,]*,)(.*)\)\s*$/s;

const namesByHandle = new WeakMap<object, Names>();

/** A row is copied before it is changed, since followers may share it. */
function withNumbers<R extends ReadRow | null>(row: R, names: Names): R {
  let copy: ReadRow | undefined;
  for (const name of names) {
    const value = row?.[name];
    if (typeof value !== "bigint" || !Number.isSafeInteger(Number(value))) continue;
    copy ??= { ...row };
    copy[name] = Number(value);
  }
  return copy as R ?? row;
}

function changeWithNumbers<C extends api.Change>(change: C, names: Names): C {
  const [before, after] = [withNumbers(change.before, names), withNumbers(change.after, names)];
  return before === change.before && after === change.after ? change : { ...change, before, after };
}

/** Those of a query's results that are int32 if the columns of these names are. */
function resultNames(query: NamedResults | undefined, names: Names): Names {
  // A query that is not well formed is refused elsewhere.
  const [groupBy, select] = [query?.groupBy ?? [], query?.select ?? {}];
  const groups: [string, string][] = Array.isArray(groupBy)
    ? groupBy.map((name) => [name, name])
    : Object.entries(groupBy);
  return [...groups, ...Object.entries(select)].flatMap(([result, text]) => {
    const argument = SAME_TYPE.exec(text)?.[1] ?? text;
    return [text, argument, String(argument).trim()].some((name) => names.includes(name)) ? [result] : [];
  });
}

async function* mapped<T>(items: AsyncIterable<T>, map: (item: T) => T): AsyncGenerator<T> {
  for await (const item of items) yield map(item);
}

/** A write's or a step's result, with its rows as the handle that it went through reads them. */
export function withReturnedAsDeclared<T extends object>(handle: unknown, result: T): T {
  const names = namesByHandle.get(handle as object);
  const { returned } = result as { returned?: (ReadRow | null)[] };
  return names && returned ? { ...result, returned: returned.map((row) => withNumbers(row, names)) } : result;
}

/** Replaces the methods of that one handle which give rows. */
function readAsNumbers<T extends object>(handle: T, names: Names): T {
  if (names.length === 0) return handle;
  namesByHandle.set(handle, names);
  type Method = (...given: never[]) => never;
  const prototype: Record<string, Method> = Object.getPrototypeOf(handle);
  const after = <R>(method: keyof api.Table, finish: (result: R, first: NamedResults) => unknown): void => {
    const value = (...given: never[]): unknown => finish(prototype[method].apply(handle, given), given[0]);
    Object.defineProperty(handle, method, { value, writable: true, configurable: true });
  };
  const one = <R extends ReadRow | null>(row: R): R => withNumbers(row, names);
  const all = <R extends ReadRow | null>(rows: R[]): R[] => rows.map(one);

  after<Promise<ReadRow | null>>("get", (row) => row.then(one));
  for (const method of ["getMany", "getOrInsert"] as const) after<Promise<ReadRow[]>>(method, (rows) => rows.then(all));
  for (const method of ["upsert", "insert", "patch", "delete"] as const) {
    after<Promise<object>>(method, async (written) => withReturnedAsDeclared(handle, await written));
  }
  after<AsyncIterable<ReadRow>>("scan", (rows) => mapped(rows, one));
  after<AsyncIterable<ReadRow[]>>("watch", (results) => mapped(results, all));
  after<Promise<api.Page<ReadRow>>>("page", (asked) => asked.then((page) => ({ ...page, rows: all(page.rows) })));
  after<AsyncIterable<api.ChangePage>>("changes", (pages) =>
    mapped(pages, (page) => {
      return Object.assign(page, { changes: page.changes.map((change) => changeWithNumbers(change, names)) });
    }));
  after<Promise<ReadRow[]>>("aggregate", async (asked, query) => {
    const [rows, results] = [await asked, resultNames(query, names)];
    return rows.map((row) => withNumbers(row, results));
  });
  // `createView` gives what this does.
  after<object>("view", (view, query) => readAsNumbers(view, resultNames(query, names)));
  Object.defineProperty(handle, "consume", {
    value(options: never, handler: unknown): unknown {
      const converting = typeof handler === "function"
        ? (change: api.Change) => handler(changeWithNumbers(change, names))
        : handler;
      return prototype.consume.call(handle, options, converting as never);
    },
    writable: true,
    configurable: true,
  });
  return handle;
}

/** Makes a new handle read as `columns` say. */
export function readingAsDeclared<T extends object>(handle: T, columns: TableDefinition["columns"]): T {
  return readAsNumbers(handle, Object.keys(columns).filter((name) => columns[name].startsWith("int32")));
}
