// Freshet's side of the workloads with conditions: a quota, and transfers between two tables.
import { type Database, defineTable, type Table } from "../../mod.ts";
import { type AccountTable, OPENING_ACCOUNTS, type Transfer } from "./transfers.ts";

export const QUOTAS = defineTable({
  name: "quotas",
  columns: { tenant: "string", used: "int32" },
  primaryKey: ["tenant"],
  merge: { engine: "aggregate", functions: { used: "sum" } },
});

const ACCOUNTS = defineTable({
  name: "accounts",
  columns: { id: "int32", balance: "int32" },
  primaryKey: ["id"],
  merge: { engine: "aggregate", functions: { balance: "sum" } },
});

/** Counts a call, unless the tenant has had `limit` of them. */
export async function admit(quotas: Table<typeof QUOTAS>, tenant: string, limit: number): Promise<boolean> {
  const { unchanged } = await quotas.upsert({ tenant, used: 1 }, { if: { used: { lt: limit } } });
  return unchanged.length === 0;
}

export class Bank {
  private constructor(private readonly db: Database, readonly tables: Record<AccountTable, Table<typeof ACCOUNTS>>) {}

  /** Makes both tables, with their opening balances. */
  static async create(db: Database, buckets: number): Promise<Bank> {
    const create = async (name: AccountTable): Promise<Table<typeof ACCOUNTS>> => {
      await db.createTable({ ...ACCOUNTS, name, buckets });
      const table = db.table<typeof ACCOUNTS>(name);
      await table.upsert(OPENING_ACCOUNTS);
      return table;
    };
    return new Bank(db, { checking: await create("checking"), savings: await create("savings") });
  }

  /** Returns false if the balance is too low. */
  async transfer({ from, to, amount }: Transfer, idempotencyKey?: string): Promise<boolean> {
    const { ok } = await this.db.atomic()
      .patch(this.tables[from.table], { id: from.id, balance: -amount }, { if: { balance: { gte: amount } } })
      .patch(this.tables[to.table], { id: to.id, balance: amount })
      .commit({ idempotencyKey });
    return ok;
  }
}
