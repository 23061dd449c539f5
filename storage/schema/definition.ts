// The shape of a definition and of an alteration, and a definition's defaults. Whether the columns that they name
// make sense together is for the table's metadata to say.
import { type FreshetError, invalid, tooLarge } from "../errors.ts";
import { COLUMNS_MAX, MIB, PARTITION_BUCKETS_MAX } from "../limits.ts";
import type {
  Alteration,
  MergeDefinition,
  PostponeDefinition,
  ResolvedDefinition,
  TableDefinition,
} from "./definition_types.ts";
import { during, isPlainObject, show } from "./untrusted.ts";
import { parseDuration, parseType } from "./values.ts";
import { z } from "./zod.ts";

export const TARGET_BYTES_DEFAULT = 256 * MIB;
export const MAX_BUCKETS_DEFAULT = 2048;
const FRESHNESS_DEFAULT = "1m";
const TABLE_NAME = /^[A-Za-z0-9_-]{1,128}$/;
const PRIMARY_KEY_FIELDS = ["merge", "changelog", "deletes", "autoIncrement", "rowKind", "postpone", "rollup"] as const;

// deno-fmt-ignore
const FUNCTIONS = [
  "sum", "product", "min", "max", "bool_and", "bool_or", "listagg",
  "first_value", "first_value_ignore_nulls", "last_value", "last_value_ignore_nulls",
] as const;

const tableName = z.string().regex(TABLE_NAME, "Use 1 to 128 of A-Z a-z 0-9 _ -");
const names = z.array(z.string());
const someNames = names.min(1, "Name at least one column, or leave the field out");
const types = z.record(z.string(), z.string('Give a type as a string, such as "int32" or "string?"'));
const indexes = z.record(
  z.string(),
  z.array(z.string("Give a column's name"), 'Give a list of columns, such as ["customer"]').min(1, "Name a column"),
  'Give each index a name and its columns, such as {byCustomer: ["customer"]}',
);
const BUCKET_COUNT = `Give a whole number from 1 to ${PARTITION_BUCKETS_MAX}`;
const bucketCount = z.int(BUCKET_COUNT).min(1, BUCKET_COUNT).max(PARTITION_BUCKETS_MAX, BUCKET_COUNT);
const updateBefore = z.enum(["delete", "ignore"]).describe("With rowKind: what a row of kind -U does.");
const duration = z.string('Give a duration such as "12h"');

const functions = z.record(
  z.string(),
  z.union(
    [z.enum(FUNCTIONS), z.strictObject({ function: z.literal("listagg"), delimiter: z.string().optional() })],
    `Use ${FUNCTIONS.join(", ")} or {function: "listagg", delimiter}`,
  ),
);

const merge = z.discriminatedUnion("engine", [
  z.strictObject({ engine: z.literal("last_row") }),
  z.strictObject({ engine: z.literal("first_row") }),
  z.strictObject({
    engine: z.literal("versioned"),
    column: z.string().optional(),
    groups: z.record(z.string(), names).optional(),
  }),
  z.strictObject({ engine: z.literal("aggregate"), functions: functions.optional() }),
], "Give an object whose engine is last_row, first_row, versioned or aggregate");

const lake = z.union(
  [z.boolean(), z.strictObject({ freshness: duration.optional() })],
  'Give true, false or {freshness: "1m"}',
);

const ttl = z.strictObject(
  { column: z.string("Give a column's name"), after: duration, archive: z.boolean().optional() },
  'Give an object such as {column: "seen", after: "30m"}',
);

/** For documenting the shape. Only `parseDefinition` makes every check, so give that the input as it came. */
export const definitionSchema = z.strictObject({
  name: tableName,
  columns: types,
  primaryKey: someNames.optional(),
  partitionBy: names.optional(),
  buckets: z.union([bucketCount, z.literal("postpone")], `${BUCKET_COUNT}, or "postpone"`).optional(),
  bucketKey: someNames.optional(),
  assigner: z.enum(["sticky", "round_robin"]).optional(),
  merge: merge.optional(),
  changelog: z.enum(["full", "wal"]).optional(),
  deletes: z.enum(["allow", "ignore", "reject"]).optional(),
  autoIncrement: z.string().optional(),
  rowKind: z.string().optional(),
  updateBefore: updateBefore.optional(),
  postpone: z.strictObject({
    targetBytes: z.unknown().optional().describe("A positive whole number. Ignored if targetRows is set."),
    targetRows: z.int().positive().optional(),
    maxBuckets: bucketCount.optional(),
  }).optional(),
  retention: duration.optional(),
  lake: lake.optional(),
  rollup: z.strictObject({
    from: tableName,
    select: z.record(z.string(), z.union([z.string(), z.number()], "Give a source column, a transform or a number")),
    where: z.record(z.string(), z.unknown()).optional(),
  }).optional(),
  indexes: indexes.optional(),
  ttl: ttl.optional(),
});

const expressions = z.record(z.string(), z.string("Give an expression as a string"));

/** For documenting the shape of a view's definition. Only `parseViewTable` and its source's columns can check it. */
export const viewTableSchema = z.strictObject({
  name: tableName,
  view: z.strictObject({
    from: tableName,
    where: z.record(z.string(), z.unknown()).optional(),
    groupBy: z.union([names, expressions], 'Give a list of columns, or an object such as {"day": "day(at)"}')
      .optional(),
    select: expressions.optional(),
    timeZone: z.string().optional(),
  }),
  buckets: bucketCount.optional(),
  retention: duration.optional(),
  lake: lake.optional(),
  indexes: indexes.optional(),
});

/** For documenting the shape. Only `parseAlteration` makes every check. */
export const alterationSchema = z.strictObject({
  addColumns: types.optional(),
  functions: functions.optional(),
  renameColumns: z.record(z.string(), z.string()).optional(),
  dropColumns: names.optional(),
  widenColumns: types.optional(),
  addIndexes: indexes.optional(),
  dropIndexes: names.optional(),
  partitionBy: names.optional(),
  updateBefore: updateBefore.optional(),
  retention: duration.optional(),
  ttl: ttl.nullable().optional(),
  lake: lake.optional(),
});

type Shape = z.infer<typeof definitionSchema>;

/** Names of columns are keys this many levels down at most: `merge.functions.NAME`. */
const NAME_DEPTH_MAX = 3;

/** zod drops a key named `__proto__` without a word. */
function refuseProtoKeys(value: unknown, depth = 1): void {
  if (!isPlainObject(value) || depth > NAME_DEPTH_MAX) return;
  if (Object.hasOwn(value, "__proto__")) checkColumnName("__proto__");
  for (const inner of Object.values(value)) refuseProtoKeys(inner, depth + 1);
}

function issueError(issue: z.core.$ZodIssue, input: unknown): FreshetError {
  const path = issue.path.map(String).join(".");
  if (issue.code === "unrecognized_keys") {
    const field = path === "" ? issue.keys[0] : `${path}.${issue.keys[0]}`;
    return invalid(`${show(field)} is not a known field. Check its spelling, or leave it out.`, { field });
  }
  const value = issue.path.reduce((outer, key) => (outer as Record<PropertyKey, unknown> | undefined)?.[key], input);
  const found = value === undefined ? "missing" : show(value);
  return invalid(
    `${path === "" ? "the input" : show(path)} is ${found}. ${issue.message}.`,
    path ? { field: path } : {},
  );
}

export function shaped<T>(schema: z.ZodType<T>, input: unknown): T {
  if (isPlainObject(input)) [input.indexes, input.addIndexes].filter(isPlainObject).forEach(checkIndexNames);
  refuseProtoKeys(input);
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  throw issueError(result.error.issues[0], input);
}

/** Throws `invalid` unless a table can have this name. */
export function checkTableName(name: unknown): asserts name is string {
  if (typeof name === "string" && TABLE_NAME.test(name)) return;
  throw invalid(`Cannot use ${show(name)} as a table's name. Use 1 to 128 of A-Z a-z 0-9 _ -.`);
}

function checkColumnName(name: string): void {
  if (name !== "" && !name.startsWith("__") && name.isWellFormed()) return;
  const mend = "Use well-formed text that is not empty and does not begin with __.";
  throw invalid(`${show(name)} cannot name a column. ${mend}`, { column: name });
}

function checkColumns(columns: Readonly<Record<string, string>>): void {
  const entries = Object.entries(columns);
  if (entries.length > COLUMNS_MAX) {
    throw tooLarge(`it has ${entries.length} columns, and the limit is ${COLUMNS_MAX}. Keep some in a json column.`);
  }
  for (const [name, type] of entries) {
    checkColumnName(name);
    try {
      parseType(type);
    } catch (error) {
      throw invalid(`in column ${show(name)}, ${(error as Error).message}`, { column: name });
    }
  }
}

function checkIndexNames(indexes: object): void {
  const name = Object.keys(indexes).find((name) => !TABLE_NAME.test(name) || name === "__proto__");
  if (name === undefined) return;
  throw invalid(`${show(name)} cannot name an index. Use 1 to 128 of A-Z a-z 0-9 _ -, other than __proto__.`);
}

function checkRetention(retention: string): string {
  if (parseDuration(retention) > 0) return retention;
  throw invalid(`a retention of ${show(retention)} would keep nothing. Give at least "1s".`, { field: "retention" });
}

export function resolveLake(lake: TableDefinition["lake"]): ResolvedDefinition["lake"] {
  if (lake === undefined || lake === false) return false;
  const freshness = (lake === true ? undefined : lake.freshness) ?? FRESHNESS_DEFAULT;
  if (parseDuration(freshness) < Infinity) return { freshness };
  throw invalid(`a lake's freshness cannot be "forever". Give a duration such as "1m".`, { field: "lake.freshness" });
}

function checkFunctions(given: Alteration["functions"] = {}): void {
  for (const [column, aggregate] of Object.entries(given)) {
    if (typeof aggregate === "string" || (aggregate.delimiter ?? "").isWellFormed()) continue;
    throw invalid(`the delimiter ${show(aggregate.delimiter)} has a lone surrogate. Use well-formed text.`, { column });
  }
}

function resolveMerge(given: Shape["merge"] = { engine: "last_row" }): MergeDefinition {
  if (given.engine === "aggregate") {
    checkFunctions(given.functions);
    return { engine: "aggregate", functions: given.functions ?? {} };
  }
  if (given.engine !== "versioned") return given;
  const { engine, column, groups } = given;
  if (column !== undefined && groups === undefined) return { engine, column };
  if (column === undefined && groups !== undefined && Object.keys(groups).length > 0) return { engine, groups };
  throw invalid("the versioned engine takes a column, or at least one group. Give exactly one of column and groups.", {
    field: "merge",
  });
}

function resolvePostpone(
  { targetBytes = TARGET_BYTES_DEFAULT, targetRows, maxBuckets }: NonNullable<Shape["postpone"]>,
): PostponeDefinition {
  const usable = typeof targetBytes === "number" && Number.isSafeInteger(targetBytes) && targetBytes > 0;
  if (!usable && targetRows === undefined) {
    throw invalid(`"postpone.targetBytes" is ${show(targetBytes)}. Give a positive whole number, or targetRows.`, {
      field: "postpone.targetBytes",
    });
  }
  return {
    targetBytes: usable ? targetBytes : TARGET_BYTES_DEFAULT,
    ...(targetRows !== undefined && { targetRows }),
    maxBuckets: maxBuckets ?? MAX_BUCKETS_DEFAULT,
  };
}

export function updateBeforeNeedsRowKind(): FreshetError {
  const message = 'updateBefore says what a row of kind "-U" does, and the table has no rowKind. Leave it out.';
  return invalid(message, { field: "updateBefore" });
}

function checkCombinations(shape: Shape): void {
  if (shape.primaryKey === undefined) {
    const field = shape.buckets === "postpone" ? "buckets" : PRIMARY_KEY_FIELDS.find((key) => shape[key] !== undefined);
    if (field !== undefined) {
      const what = field === "buckets" ? 'buckets: "postpone"' : field;
      throw invalid(`${what} is for primary-key tables. Give a primaryKey, or leave it out.`, { field });
    }
  }
  if (shape.updateBefore !== undefined && shape.rowKind === undefined) throw updateBeforeNeedsRowKind();
  if (shape.postpone !== undefined && shape.buckets !== "postpone") {
    throw invalid('postpone does nothing with a fixed bucket count. Set buckets: "postpone", or leave it out.', {
      field: "postpone",
    });
  }
  if (shape.assigner === "round_robin" && (shape.primaryKey ?? shape.bucketKey) !== undefined) {
    throw invalid("rows with a key are hashed, and never go round robin. Leave assigner out.", { field: "assigner" });
  }
}

function resolve(shape: Shape): ResolvedDefinition {
  const { name, columns, primaryKey, autoIncrement, rowKind, rollup, indexes = {} } = shape;
  if (Object.keys(columns).length === 0) throw invalid("it has no columns. Give at least one.", { field: "columns" });
  checkColumns(columns);
  checkCombinations(shape);
  const bucketKey = shape.bucketKey ?? primaryKey;
  return {
    name,
    columns,
    ...(primaryKey && { primaryKey }),
    partitionBy: shape.partitionBy ?? [],
    buckets: shape.buckets ?? 1,
    ...(bucketKey && { bucketKey }),
    assigner: shape.assigner ?? "sticky",
    ...(primaryKey &&
      { merge: resolveMerge(shape.merge), changelog: shape.changelog ?? "full", deletes: shape.deletes ?? "allow" }),
    ...(autoIncrement !== undefined && { autoIncrement }),
    ...(rowKind !== undefined && { rowKind }),
    ...(shape.updateBefore === "ignore" && { updateBefore: shape.updateBefore }),
    ...(shape.buckets === "postpone" && { postpone: resolvePostpone(shape.postpone ?? {}) }),
    retention: checkRetention(shape.retention ?? (primaryKey ? "7d" : "forever")),
    lake: resolveLake(shape.lake),
    ...(rollup && { rollup }),
    ...(Object.keys(indexes).length > 0 && { indexes }),
    ...(shape.ttl && { ttl: shape.ttl }),
  };
}

/** A view's definition, with the columns and the key that its query gives. It may have no key column at all. */
export function resolveViewTable(
  { view, ...settings }: z.infer<typeof viewTableSchema>,
  columns: Record<string, string>,
  primaryKey: string[],
): ResolvedDefinition {
  return { ...resolve({ ...settings, columns, primaryKey }), view };
}

export function parseDefinition(input: unknown): ResolvedDefinition {
  try {
    return resolve(shaped(definitionSchema, input));
  } catch (error) {
    const name = isPlainObject(input) && typeof input.name === "string" ? ` ${show(input.name)}` : "";
    throw during(`create table${name}`, error);
  }
}

export function parseAlteration(input: unknown): Alteration {
  try {
    const change = shaped(alterationSchema, input);
    checkColumns(change.addColumns ?? {});
    checkColumns(change.widenColumns ?? {});
    checkFunctions(change.functions);
    Object.values(change.renameColumns ?? {}).forEach(checkColumnName);
    if (change.retention !== undefined) checkRetention(change.retention);
    resolveLake(change.lake);
    return change;
  } catch (error) {
    throw during("alter the table", error);
  }
}
