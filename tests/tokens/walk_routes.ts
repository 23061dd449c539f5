// What the walk asks of each route, by its id in the OpenAPI document. `ask` sends one request to that route.
import { MEDIA_TYPES } from "../../http/wire/media_types.ts";
import { assert } from "../support/assert.ts";
import { EVENTS } from "./support.ts";
import { keyOf, OTHER_ROWS, OWN_ROWS, TABLES } from "./walk_site.ts";

const [OWN_ROW] = OWN_ROWS;
const OTHER_ROW = OTHER_ROWS.at(-2);
const NOT_MINE = { tenant: { ne: "mine" } };
const WHERES = [undefined, NOT_MINE, { tenant: OTHER_ROW.tenant }, { note: { gte: "note" } }, { nope: 1 }];

/** Asks for page after page, one row at a time, so that every place between two rows is named once. */
async function paged(askAfter) {
  for (let after = undefined; after !== null;) {
    const { body } = await askAfter(after);
    assert.ifError(body.error);
    after = body.next;
  }
}

async function followed(askFrom, from) {
  for (let page = { cursor: from, caughtUp: false }; !page.caughtUp;) {
    page = await askFrom(page.cursor);
    assert.ifError(page.error);
  }
}

function writesTo(table: string) {
  const ops = table === "events" ? ["append"] : ["upsert", "insert", "patch", "delete"];
  const rows = [{ ...OTHER_ROW, note: "changed" }, { ...OWN_ROW, id: "newOWN" }];
  // There, another tenant's row can be named by a row that says it is ours.
  if (table === "loose") rows.push({ ...OTHER_ROW, tenant: "mine" });
  return ops.flatMap((op) => rows.map((row) => ({ op, rows: [op === "delete" ? keyOf(table, row) : row] })));
}

/** Each of these gives the token its own rows, and the admin everyone's. */
export const READS = {
  async scanRows({ ask }) {
    for (const accept of [MEDIA_TYPES.ndjson, MEDIA_TYPES.csv, MEDIA_TYPES.arrow]) await ask({ headers: { accept } });
    for (const where of WHERES) await ask({ query: { where, fresh: true, typed: true } });
    await paged((after) => ask({ query: { limit: 1, after } }));
  },
  async scan({ ask }) {
    for (const where of WHERES) await ask({ body: { where } });
    for (const order of [{ reverse: true }, { orderBy: ["note"] }]) {
      await paged((after) => ask({ body: { ...order, limit: 2, after } }));
    }
  },
  async aggregate({ ask }) {
    for (const where of WHERES) await ask({ body: { where, groupBy: ["tenant", "region"], select: { n: "count()" } } });
    await ask({ body: { select: { first: "min(note)", last: "max(note)" }, fresh: true } });
  },
  async readChanges({ ask }) {
    for (const start of ["snapshot", "earliest"]) {
      await followed(async (from) => (await ask({ query: { from, limit: 1 } })).body, start);
      await ask({ query: { from: start }, headers: EVENTS });
    }
    for (const where of WHERES) await ask({ query: { where, from: "2000-01-01" } });
  },
  async pollChanges({ ask, table }) {
    await ask({ body: { feeds: WHERES.map((where) => ({ table, where, from: "earliest" })), wait: 1 } });
    await followed(async (from) => (await ask({ body: { feeds: [{ table, from, limit: 3 }] } })).body.results[0]);
  },
  async watch({ ask }) {
    for (const where of WHERES) await ask({ query: { where } });
    await ask({ query: { orderBy: "note:desc", limit: 1 } });
  },
  async lookup({ ask, table }) {
    const keys = [OWN_ROW, ...OTHER_ROWS].map((row) => keyOf(table, row));
    for (const options of [{}, { staleMs: 60_000 }, { insert: true }]) await ask({ body: { keys, ...options } });
  },
  async readGroup({ ask, call }) {
    const { slots } = await call("groups/reader/sync", { worker: "w", from: "earliest" });
    const body = { slots: slots.map(({ slot, cursor }) => ({ slot, cursor })) };
    for (const name of ["reader", "job"]) await ask({ name, body });
  },
};

/** The token may use these too. Each must succeed at least once. */
export const OTHER_USES = {
  health: ({ ask }) => ask(),
  openApi: ({ ask }) => ask(),
  listTables: ({ ask }) => ask(),
  describeTable: ({ ask }) => ask({ query: { fresh: true } }),
  async explain({ ask }) {
    for (const where of WHERES) await ask({ body: { where, orderBy: ["note"] } });
  },
  async writeRows({ ask, table }) {
    for (const { op, rows } of writesTo(table)) {
      await ask({ query: { op }, body: rows });
      await ask({ query: { op, returning: true }, body: rows });
    }
    await ask({ query: { op: "patch", if: { amount: -1 }, returning: true }, body: OTHER_ROW });
  },
  async commitAtomic({ ask, table }) {
    for (const step of writesTo(table)) {
      await ask({ body: { steps: [{ table, ...step, returning: table !== "events" }] } });
    }
    await ask({ body: { steps: [{ table, op: "check", rows: keyOf(table, OTHER_ROW), if: {} }] } });
  },
  async deleteRows({ ask }) {
    for (const where of [...WHERES, { id: { prefix: "new" } }, { amount: 1 }]) await ask({ query: { where } });
    await ask({ body: { where: { id: OTHER_ROW.id } } });
  },
  async acquireConsumer({ ask, names }) {
    for (const name of names) await ask({ name, body: { holder: "holderSECRET" } });
  },
  async renewConsumer({ ask, names }) {
    for (const name of names) await ask({ name, body: { holder: "holderSECRET", leaseMs: 60_000 } });
  },
  async ackConsumer({ ask, call, names }) {
    const { cursor } = await call("changes?from=latest");
    for (const name of names) await ask({ name, body: { holder: "holderSECRET", cursor } });
  },
  async releaseConsumer({ ask, names }) {
    for (const name of names) await ask({ name, body: { holder: "holderSECRET" } });
  },
  async dropConsumer({ ask, names }) {
    for (const name of [...names, ...names]) await ask({ name });
  },
  async syncGroup({ ask, names }) {
    for (const name of names) {
      await ask({ name, body: { worker: "w" } });
      await ask({ name, body: { worker: "workerSECRET", leave: true } });
    }
  },
  async dropGroup({ ask, names }) {
    for (const name of [...names, ...names]) await ask({ name });
  },
};

/** Each of these is `forbidden`. */
export const REFUSED = {
  createTable: { body: { columns: { n: "int32" } } },
  alterTable: { body: { dropColumns: ["amount"] } },
  dropTable: {},
  tableStats: {},
  listPartitions: {},
  dropPartitions: { query: { where: { region: "shared" } } },
  erase: { body: { where: { tenant: "mine" } } },
  rescale: { body: { buckets: 3 } },
  maintainTable: {},
  maintain: {},
  keepDeadLetter: { name: "job", body: { table: "events" } },
  importFile: { body: [OTHER_ROW] },
  loadFile: { body: [OTHER_ROW] },
  bulkStatistics: { body: [OTHER_ROW] },
  planBulk: { body: { mode: "overwrite", statistics: [] } },
  writeBulk: { body: "{}\n" },
  commitBulk: { body: { plan: {}, messages: [] } },
  backup: {},
  restore: { body: new Uint8Array(8) },
  createToken: { body: { tables: TABLES, can: ["read"] } },
  listTokens: {},
  revokeToken: {},
  metrics: {},
};
