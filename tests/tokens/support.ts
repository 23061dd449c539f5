// Row tokens on a served database, and ways to see what they are told.
import { Buffer } from "node:buffer";
import { connect } from "../../http/client/mod.ts";
import { BASE, eventsOf, served } from "../http/support.ts";

export const MINE = { tenant: "mine" };
export const ALL_RIGHTS = ["read", "write", "insert", "consume"];
export const EVENTS = { accept: "text/event-stream" };

export const COLUMNS = { tenant: "string", id: "int32", note: "string?" };
export const KEYED = { name: "t", columns: COLUMNS, primaryKey: ["tenant", "id"] };
/** Its key does not say whose a row is. */
export const LOOSE = { name: "t", columns: COLUMNS, primaryKey: ["id"] };
export const LOG = { name: "t", columns: COLUMNS };

/** The even ids are of the tenant `mine`. The others are of tenants that sort before and after it. */
export function mixedRows(count: number) {
  const tenants = ["mine", "before", "mine", "other"];
  return Array.from({ length: count }, (_, id) => ({ tenant: tenants[id % 4], id, note: `note ${id % 3}` }));
}

export function isMine({ tenant }) {
  return tenant === "mine";
}

export function byId(rows) {
  return rows.toSorted((a, b) => a.id - b.id);
}

export function clientOf(api, token: string) {
  return connect(BASE, { token, fetch: api.handler, retries: 0 });
}

/** A new token for the table `t`, with the client's handle of it, and raw requests to paths under it. */
export async function holder(api, request = {}) {
  const made = await api.db.createToken({ tables: ["t"], can: ALL_RIGHTS, where: MINE, ...request });
  return { ...made, ...holding(api, made.token) };
}

export function holding(api, token: string) {
  const db = clientOf(api, token);
  const get = (path, headers?) => api.call("GET", `/v1/tables/t${path}`, { token, headers });
  const post = (path, body, headers?) => api.call("POST", `/v1/tables/t${path}`, { token, body, headers });
  const stream = async (path) => eventsOf(await api.send("GET", `/v1/tables/t${path}`, { token, headers: EVENTS }));
  return { db, table: db.table("t"), get, post, stream };
}

/** A served database with the table `t`. `whole` is the embedded handle of it, and `mine` holds a row token. */
export async function shared(definition, rows = mixedRows(12), engine = {}) {
  const api = await served({}, engine);
  const whole = await api.db.createTable(definition);
  await whole.write(undefined, rows);
  return { ...api, whole, mine: await holder(api) };
}

/** The next event of a stream that is more than a sign of life. */
export async function nextMessage(events) {
  for (;;) {
    const { value, done } = await events.next();
    if (done || value.data !== undefined) return value;
  }
}

/** The text, and what each part of it that could be base64 decodes to, wherever in that part the encoding starts. */
export function readingsOf(text: string): string[] {
  const runs = new Set(text.match(/[\w+/-]{12,}/g));
  const decode = (run: string) =>
    [0, 1, 2, 3].map((start) => Buffer.from(run.slice(start), "base64").toString("latin1"));
  return [text, ...[...runs].flatMap(decode)];
}
