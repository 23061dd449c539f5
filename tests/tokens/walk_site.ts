// A table of each kind, shared by three tenants. Every text that belongs to the two others has a marker in it.
import { served } from "../http/support.ts";
import { scan } from "../support/site.ts";
import { ALL_RIGHTS, holder, isMine, readingsOf } from "./support.ts";

const columns = { tenant: "string", region: "string", id: "string", note: "string?", amount: "int32?" };
const primaryKey = ["tenant", "region", "id"];
const DEFINITIONS = [
  { name: "keyed", columns, primaryKey, buckets: 2, indexes: { byNote: ["note"] }, lake: true },
  { name: "loose", columns, primaryKey: ["id"] },
  { name: "parted", columns, primaryKey, partitionBy: ["region"] },
  { name: "events", columns, partitionBy: ["region"] },
  { name: "wal", columns, primaryKey, changelog: "wal" },
];
const VIEW = { name: "totals", groupBy: primaryKey, select: { note: "max(note)", amount: "count()" } };

export const TABLES = [...DEFINITIONS, VIEW].map(({ name }) => name);

function rowsOf(tenant: string, marker: string) {
  return ["shared", "shared", `region${marker}`, `dropped${marker}`].map((region, nth) => (
    { tenant, region, id: `${nth}${marker}${tenant[0]}`, note: `note${marker}${nth}`, amount: nth }
  ));
}

export const OWN_ROWS = rowsOf("mine", "OWN");
export const OTHER_ROWS = [...rowsOf("aSECRET", "SECRET"), ...rowsOf("zSECRET", "SECRET")];

export function keyOf(table: string, { tenant, region, id }) {
  return table === "loose" ? { id } : { tenant, region, id };
}

/** The other tenants' words in a text, as it is or once decoded. */
export function markersIn(text: string): string[] {
  return readingsOf(text).flatMap((reading) => reading.match(/[a-z]*SECRET/g) ?? []);
}

/** Gives the table consumers and groups: the admin's and another tenant's, one of each with a name that we use too. */
async function addReaders(api, table: string, otherToken: string) {
  for (const token of [undefined, otherToken]) {
    for (const name of ["job", "jobSECRET"]) {
      const post = (path, body) => api.call("POST", `/v1/tables/${table}/${path}`, { token, body });
      await post(`consumers/${name}/acquire`, { holder: "holderSECRET", leaseMs: 3_600_000 });
      await post(`groups/${name}/sync`, { worker: "workerSECRET", leaseMs: 3_600_000 });
    }
  }
}

export async function walkSite() {
  const lake = Deno.makeTempDirSync({ prefix: "freshet-test-" });
  const api = await served({}, { options: { lake } });
  const { db } = api;
  for (const definition of DEFINITIONS) {
    const table = await db.createTable(definition);
    await table.write(undefined, [...OWN_ROWS, ...OTHER_ROWS].sort((a, b) => a.amount - b.amount));
    if (definition.partitionBy) await table.dropPartitions({ region: { prefix: "dropped" } });
  }
  await db.table("keyed").createView({ name: "viewSECRET", select: { rows: "count()" } });
  await (await db.table("keyed").createView(VIEW)).catchUp();
  await db.table("keyed").maintain();
  const other = await holder(api, { tables: TABLES, where: { tenant: "zSECRET" } });
  for (const table of TABLES) await addReaders(api, table, other.token);
  const { token } = await holder(api, { tables: TABLES, can: ALL_RIGHTS });

  const isReader = ({ key }) => ["job", "jobSECRET"].includes(String(key.at(-1)).split(":").at(-1));
  const readers = (await Array.fromAsync(api.kv.list({ prefix: [] }))).filter(isReader).map(({ key }) => key);

  /** All that the token must leave as it is. */
  async function othersState() {
    const tables = {};
    for (const name of await db.listTables()) {
      const table = db.table(name);
      const rows = name === "viewSECRET" ? [] : (await scan(table)).filter((row) => !isMine(row));
      tables[name] = { rows, definition: (await table.describe()).definition };
    }
    return {
      tables,
      tokens: await db.tokens.list(),
      readers: await Promise.all(readers.map((key) => api.kv.get(key))),
    };
  }

  return {
    ...api,
    token,
    otherTokenId: other.id,
    /** As it is stored, which is how the admin's description gives it. */
    otherReader: readers.map((key) => key.at(-1)).find((name) => name.startsWith("row:")),
    othersState,
    async [Symbol.asyncDispose]() {
      await api[Symbol.asyncDispose]();
      Deno.removeSync(lake, { recursive: true });
    },
  };
}
