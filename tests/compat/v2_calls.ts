// The definitions and calls that made v2, which its test declares and repeats. Like the fixture, they never change.

export const ORDERS = {
  name: "orders",
  columns: {
    tenant: "string",
    id: "int32",
    status: "string",
    region: "string?",
    amount: "decimal(10,2)",
    weight: "float64",
    at: "timestamp",
  },
  primaryKey: ["tenant", "id"],
  partitionBy: ["tenant"],
  buckets: 2,
  indexes: { byStatus: ["status", "at"], byRegion: ["region"] },
};

/** Between them they have every aggregate function, and every way to group. */
export const QUERIES = {
  revenue: {
    where: { status: { ne: "refunded" } },
    groupBy: ["region"],
    select: {
      orders: "count()",
      placed: "count(region)",
      statuses: "countDistinct(status)",
      total: "sum(amount)",
      weight: "sum(weight)",
      ids: "sum(id)",
      mean: "avg(amount)",
      first: "min(at)",
      largest: "max(amount)",
      median: "quantile(0.5, weight)",
    },
  },
  calendar: {
    where: { status: { prefix: "p" } },
    groupBy: {
      year: "year(at)",
      month: "month(at)",
      week: "week(at)",
      day: "day(at)",
      hour: "hour(at)",
      minute: "minute(at)",
      ids: "truncate(10, id)",
    },
    select: { orders: "count()" },
    timeZone: "Europe/Zurich",
  },
};
export const OVERALL = { select: { regions: "count()", largest: "max(largest)" } };

export const PAID = { status: "paid" };
export const NEWEST_PAID = { where: PAID, orderBy: [["at", "desc"]], limit: 5 };
export const ACME = { tables: ["orders"], can: ["consume", "write"], where: { tenant: "acme" } };
export const SHIPPING = { group: "shipping", where: PAID, attempts: 1, deadLetter: "failed" };

export const USERS_FIRST = {
  name: "users",
  columns: { id: "int32", visits: "int32", score: "float32", credit: "decimal(5,2)", nick: "string" },
  primaryKey: ["id"],
  lake: true,
};
export const USERS_SECOND = {
  ...USERS_FIRST,
  columns: { ...USERS_FIRST.columns, visits: "int64", plan: "string?" },
  indexes: { byPlan: ["plan"] },
};

export function order(id: number, more = {}) {
  return {
    tenant: ["acme", "globex"][id % 2],
    id,
    status: ["open", "paid", "refunded"][id % 3],
    region: ["eu", "us", "eu", "us", null][id % 5],
    amount: id + 0.5,
    weight: id / 10,
    at: Date.UTC(2025, 11, 30) + id * 3_660_000,
    ...more,
  };
}

/** The first of its two rows meets the condition. */
export function takeStock(db) {
  const rows = [{ sku: "tea", left: -2 }, { sku: "jam", left: -2 }];
  return db.table("stock").patch(rows, { if: { left: { gte: 2 } }, returning: true, idempotencyKey: "take" });
}

export function placeOrder(db) {
  return db.atomic()
    .check("orders", { tenant: "acme", id: 100 }, null)
    .patch("stock", { sku: "tea", left: -1 }, { if: { left: { gte: 1 } }, returning: true })
    .insert("orders", order(100, PAID))
    .append("audit", { what: "ordered", id: 100 })
    .commit({ idempotencyKey: "order-100" });
}

/** Works for the group until it has been handed `count` changes, and gives their orders' ids. Order 4 fails. */
export async function ship(db, count: number): Promise<number[]> {
  const stop = new AbortController();
  const ids: number[] = [];
  await db.table("orders").consume({ ...SHIPPING, signal: stop.signal }, ({ before, after }) => {
    const { id } = after ?? before;
    if (ids.push(id) === count) stop.abort();
    if (id === 4) throw new Error("no such address");
  });
  return ids.sort((a, b) => a - b);
}
