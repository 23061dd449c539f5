// The log tables that take the changes which a group's handler has failed on.
import { toByteString } from "../../storage/byte_string.ts";
import { conflict, hasCode, invalid } from "../../storage/errors.ts";
import { checkTableName } from "../../storage/schema/definition.ts";
import { typeName } from "../../storage/schema/types.ts";
import { isPlainObject, show } from "../../storage/schema/untrusted.ts";
import { formatTimestamp } from "../../storage/schema/values.ts";
import type { DeadLetter } from "../feed/groups/protocol.ts";
import { keyDigest } from "../metadata/job_records.ts";
import { ifTableExists } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { markKey } from "../write/check.ts";
import { write } from "../write/write.ts";
import { define } from "./define.ts";
import type { Engine } from "./engine.ts";

const COLUMNS = {
  table: "string",
  group: "string",
  id: "string",
  op: "string",
  before: "json?",
  after: "json?",
  partition: "json",
  time: "timestamp",
  error: "string",
  attempts: "int32",
  failedAt: "timestamp",
} as const;

/** A row's values as the HTTP API spells them. */
function asJson(row: unknown): unknown {
  if (!isPlainObject(row)) return row;
  return Object.fromEntries(
    Object.entries(row).map(([name, value]) => {
      if (value instanceof Uint8Array) return [name, btoa(toByteString(value))];
      if (typeof value === "bigint") return [name, Number.isSafeInteger(Number(value)) ? Number(value) : String(value)];
      return [name, typeof value === "number" && !Number.isFinite(value) ? String(value) : value];
    }),
  );
}

function fits({ keyed, metadata }: TableState): boolean {
  const types = new Map(
    metadata.columns.map(({ name, type, nullable }) => [name, typeName(type) + (nullable ? "?" : "")]),
  );
  const hasAll = Object.entries(COLUMNS).every(([name, type]) => types.get(name) === type);
  return !keyed && hasAll && metadata.columns.every(({ name, nullable }) => nullable || Object.hasOwn(COLUMNS, name));
}

/** One that is there may have settings and nullable columns of its owner's. */
async function ensureTable(engine: Engine, name: string): Promise<void> {
  const state = await ifTableExists(engine.router.table(name).actor.refresh());
  if (!state) return void await define(engine, { name, columns: COLUMNS });
  if (fits(state)) return;
  const mend = `Name a new table, or a log with the columns ${JSON.stringify(COLUMNS)}.`;
  throw conflict(
    "definition_differs",
    `Cannot keep dead letters in table ${show(name)}: it has another shape. ${mend}`,
  );
}

/** With no `letter`, it only makes sure of the table. A change that is sent again within a day is kept once. */
export async function keepDeadLetter(
  engine: Engine,
  from: { readonly table: string; readonly group: string },
  name: string,
  letter: DeadLetter | undefined,
): Promise<void> {
  checkTableName(name);
  if (name === from.table) {
    throw invalid(`Cannot keep the dead letters of ${show(name)} in that same table. Name another.`);
  }
  await ensureTable(engine, name);
  if (!letter) return;
  const { change, error, attempts } = letter;
  const failedAt = formatTimestamp(Math.floor(engine.context.host.now()) * 1000);
  const row = {
    ...change,
    before: asJson(change.before),
    after: asJson(change.after),
    ...from,
    error,
    attempts,
    failedAt,
  };
  const mark = markKey(keyDigest(JSON.stringify(["dead letter", from.table, from.group, change.id])));
  // Two rows of the largest size do not fit in one, and a letter that cannot be stored would stop its group for good.
  const forms = [row, { ...row, before: null }, { ...row, before: null, after: null }];
  for (const form of forms) {
    try {
      return void await write(engine.router.table(name), [form], { op: "append", mark, anyRows: true });
    } catch (failure) {
      if (!hasCode(failure, "too_large") || form === forms.at(-1)) throw failure;
    }
  }
}
