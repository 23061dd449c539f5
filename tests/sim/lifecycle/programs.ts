// Three versions of one program. Each declares the table with `evolve` on every instance that it runs on.
import type { Database, Table } from "../../../actors/api/types.ts";
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import type { Row } from "../../model/rules.ts";
import { KEY_COLUMNS } from "../../model/shapes.ts";
import type { Cluster } from "../cluster.ts";

const FIRST_COLUMNS = { ...KEY_COLUMNS, tag: "string", user: "string?", n: "int32", at: "timestamp?" };
const COLUMNS = [
  FIRST_COLUMNS,
  { ...FIRST_COLUMNS, a: "string?" },
  { ...FIRST_COLUMNS, n: "int64", a: "string?", b: "string?" },
];

export const LAST_VERSION = COLUMNS.length - 1;

/** The columns of later versions. */
export function unknownTo(version: number): string[] {
  return Object.keys(COLUMNS[LAST_VERSION]).filter((name) => !(name in COLUMNS[version]));
}

/** As the last version reads it. */
export function inLastVersion({ region, id, tag, user, n, at, a, b }: Row): Row {
  return { region, id, tag, user: user ?? null, n: BigInt(n), at: at ?? null, a: a ?? null, b: b ?? null };
}

function keyedSettings({ random }: Cluster): Partial<TableDefinition> {
  return {
    primaryKey: ["region", "id"],
    partitionBy: random.choose([[], [], ["region"]]),
    merge: { engine: random.choose(["last_row", "last_row", "last_row", "first_row"]) },
    retention: random.chance(0.2) ? "2s" : "forever",
    indexes: random.choose([{}, { byUser: ["user", "tag"] }, { byN: ["n"] }]),
  };
}

function logSettings({ random, setup }: Cluster): Partial<TableDefinition> {
  return {
    partitionBy: random.choose([["hour(at)"], ["hour(at)"], ["region", "hour(at)"]]),
    // Only the lake has the rows that retention has taken.
    retention: setup.tiered && random.chance(0.6) ? "3s" : "forever",
  };
}

export class Programs {
  /** Of the first version. */
  readonly definition: TableDefinition;
  /** The latest version that clients run. */
  released = 0;
  readonly #handles = new WeakMap<Database, Table[]>();

  constructor(private readonly cluster: Cluster) {
    const { random, setup } = cluster;
    const isKeyed = setup.indexed || random.chance(0.4);
    const ttl = { column: "at", after: random.choose(["0s", "2s", "10s"]), ...random.chance(0.3) && { archive: true } };
    this.definition = {
      name: isKeyed ? "keyed" : "log",
      columns: FIRST_COLUMNS,
      buckets: random.int(1, 3),
      ...isKeyed ? keyedSettings(cluster) : logSettings(cluster),
      ...random.chance(0.85) && { ttl },
      ...setup.tiered && { lake: { freshness: random.choose(["1s", "1m"]) } },
    };
  }

  definitionOf(version: number): TableDefinition {
    const { indexes } = this.definition;
    return {
      ...this.definition,
      columns: COLUMNS[version],
      ...indexes && version > 0 && { indexes: { ...indexes, byA: ["a"] } },
    };
  }

  /** The handle that the version got when it started on that instance. */
  async tableOf(db: Database, version: number): Promise<Table> {
    const handles = this.#handles.get(db) ?? this.#handles.set(db, []).get(db)!;
    return handles[version] ??= await db.createTable(this.definitionOf(version), { evolve: true });
  }

  /** Each version so far starts at once, on any instance. None may be refused. */
  async start(released: number): Promise<void> {
    const { cluster } = this;
    this.released = released;
    await Promise.all(
      COLUMNS.slice(0, released + 1).map(async (_, version) => {
        await cluster.clock.sleep(cluster.random.spread(0.1, 30));
        await cluster.get(`evolve ${version}`, (db) => db.createTable(this.definitionOf(version), { evolve: true }));
      }),
    );
  }
}
