// `node:sqlite` as a careful user writes it: WAL, `synchronous=FULL`, prepared statements, a transaction a call.
import { DatabaseSync, type StatementSync } from "node:sqlite";
import type { Totals } from "../harness/totals.ts";
import { type Event, Tally, type Upserted } from "../harness/workload.ts";

const NAMES = ["id", "customer", "kind", "amount", "count", "at"];
const VALUE_NAMES = NAMES.slice(1);
const VALUE_COLUMNS = "customer TEXT, kind TEXT, amount REAL, count INTEGER, at INTEGER";

function prefixed(prefix: string): string {
  return VALUE_NAMES.map((name) => prefix + name).join(", ");
}

export class Sqlite {
  readonly #db: DatabaseSync;
  readonly #append: StatementSync;
  readonly #upsert: StatementSync;
  readonly #get: StatementSync;

  /** The page cache defaults to Freshet's default memory budget. */
  constructor(folder: string, cacheBytes: number = 128 * 2 ** 20) {
    this.#db = new DatabaseSync(`${folder}/sqlite.db`);
    this.#db.exec(`
      PRAGMA journal_mode = WAL;
      PRAGMA synchronous = FULL;
      PRAGMA cache_size = -${cacheBytes / 1024};
      CREATE TABLE IF NOT EXISTS log (id TEXT, ${VALUE_COLUMNS});
      CREATE TABLE IF NOT EXISTS latest (id TEXT PRIMARY KEY, ${VALUE_COLUMNS}) WITHOUT ROWID;
      CREATE TABLE IF NOT EXISTS changes (id TEXT, ${VALUE_COLUMNS}, ${prefixed("old_")});
    `);
    this.#append = this.#db.prepare("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?)");
    this.#upsert = this.#db.prepare(`
      INSERT INTO latest VALUES (?, ?, ?, ?, ?, ?)
      ON CONFLICT (id) DO UPDATE SET (${prefixed("")}) = (${prefixed("excluded.")})
    `);
    this.#get = this.#db.prepare("SELECT * FROM latest WHERE id = ?");
  }

  [Symbol.dispose](): void {
    this.#db.close();
  }

  /** From here on, every upsert records its row before and after. */
  startChangelog(): void {
    this.#db.exec(`
      CREATE TRIGGER inserted AFTER INSERT ON latest BEGIN
        INSERT INTO changes (id, ${prefixed("")}) VALUES (new.id, ${prefixed("new.")});
      END;
      CREATE TRIGGER updated AFTER UPDATE ON latest BEGIN
        INSERT INTO changes VALUES (new.id, ${prefixed("new.")}, ${prefixed("old.")});
      END;
    `);
  }

  addIndexes(indexes: Readonly<Record<string, readonly string[]>>): void {
    for (const [name, columns] of Object.entries(indexes)) this.#db.exec(`CREATE INDEX ${name} ON latest (${columns})`);
  }

  /**
   * From here on, triggers keep each customer's count, sum and maximum. The index is searched only when a row that held
   * the maximum has left. Unlike a Freshet view, these totals have no changelog, and their sums drift.
   */
  startTotals(): void {
    const add = `
      INSERT INTO totals VALUES (new.customer, 1, new.amount, new.amount)
      ON CONFLICT (customer) DO UPDATE
      SET events = events + 1, total = total + new.amount, largest = max(largest, new.amount);
    `;
    const takeOut = `
      UPDATE totals SET events = events - 1, total = total - old.amount, largest = CASE
        WHEN old.amount < largest THEN largest
        ELSE (SELECT max(amount) FROM latest WHERE customer = old.customer)
      END
      WHERE customer = old.customer;
      DELETE FROM totals WHERE customer = old.customer AND events = 0;
    `;
    this.#db.exec(`
      CREATE TABLE totals (customer TEXT PRIMARY KEY, events INTEGER, total REAL, largest REAL) WITHOUT ROWID;
      CREATE INDEX amounts ON latest (customer, amount);
      CREATE TRIGGER totals_inserted AFTER INSERT ON latest BEGIN ${add} END;
      CREATE TRIGGER totals_updated AFTER UPDATE ON latest BEGIN ${takeOut} ${add} END;
      CREATE TRIGGER totals_deleted AFTER DELETE ON latest BEGIN ${takeOut} END;
    `);
  }

  totals(): Iterable<Totals> {
    return this.#db.prepare("SELECT * FROM totals").iterate() as Iterable<Totals>;
  }

  append(rows: Iterable<Event>): void {
    this.#write(this.#append, rows);
  }

  upsert(rows: Iterable<Event>): void {
    this.#write(this.#upsert, rows);
  }

  getMany(ids: readonly string[]): (Event | undefined)[] {
    this.#db.exec("BEGIN");
    const rows = ids.map((id) => this.#get.get(id) as Event | undefined);
    this.#db.exec("COMMIT");
    return rows;
  }

  logTally(): Tally {
    return this.#tally("SELECT * FROM log");
  }

  upserted(): Upserted {
    const oldValues = VALUE_NAMES.map((name) => `old_${name} AS ${name}`).join(", ");
    return {
      table: this.#tally("SELECT * FROM latest"),
      before: this.#tally(`SELECT id, ${oldValues} FROM changes WHERE old_at IS NOT NULL`),
      after: this.#tally(`SELECT ${NAMES.join(", ")} FROM changes`),
    };
  }

  #write(statement: StatementSync, rows: Iterable<Event>): void {
    this.#db.exec("BEGIN");
    for (const row of rows) statement.run(row.id, row.customer, row.kind, row.amount, row.count, row.at);
    this.#db.exec("COMMIT");
  }

  #tally(query: string): Tally {
    return Tally.of(this.#db.prepare(query).iterate() as Iterable<Event>);
  }
}
