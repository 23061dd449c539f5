// The table's views, which keep markers as their groups and among their values.
import type { Database } from "../../../actors/api/types.ts";
import { checkGroups } from "../../model/view_checks.ts";
import {
  exactColumns,
  groupIdOf,
  type Groups,
  naiveView,
  optionsOf,
  picksGroups,
  type ViewQuery,
} from "../../model/views.ts";
import { widened } from "../../model/lifecycle_rules.ts";
import type { Row } from "../../model/rules.ts";
import type { Span } from "../cluster.ts";
import type { Ledger } from "./ledger.ts";
import { LAST_VERSION, type Programs } from "./programs.ts";
import { splitOptions } from "./read_audit.ts";

const count = { function: "count" };

const VIEWS: Record<string, ViewQuery> = {
  viewByUser: {
    where: {},
    groupBy: { user: { column: "user" } },
    select: { rows: count, last: { function: "max", column: "tag" }, total: { function: "sum", column: "n" } },
  },
  viewByRegion: {
    where: {},
    groupBy: { region: { column: "region" } },
    select: {
      first: { function: "min", column: "tag" },
      last: { function: "max", column: "tag" },
      users: { function: "countDistinct", column: "user" },
      most: { function: "max", column: "n" },
    },
  },
  viewByTag: { where: {}, groupBy: { tag: { column: "tag" } }, select: { copies: count } },
};

/** A view of `viewByUser`. */
const BY_ROWS: ViewQuery = {
  where: {},
  groupBy: { rows: { column: "rows" } },
  select: { users: count, last: { function: "max", column: "user" } },
};

export class Views {
  readonly #made = new Set<string>();

  constructor(private readonly ledger: Ledger, private readonly programs: Programs) {}

  /** A view of rows that are archived must begin before them, or it is not known which it counts. */
  async create(name = this.ledger.cluster.random.choose([...Object.keys(VIEWS), "viewOfView"])): Promise<void> {
    const { cluster, definition } = this.ledger;
    if (name === "viewOfView" && !this.#made.has("viewByUser")) name = "viewByUser";
    if (this.#made.has(name)) return;
    const source = name === "viewOfView" ? "viewByUser" : definition.name;
    const options = {
      name,
      ...optionsOf(VIEWS[name] ?? BY_ROWS),
      ...definition.lake && name === "viewByUser" && { lake: true },
    };
    const answer = await cluster.insist(`createView ${name}`, (db) => db.table(source).createView(options), [
      "conflict",
    ]);
    if (!answer.ok) return;
    this.#made.add(name);
    if (definition.ttl?.archive) await cluster.get("buildView", (db) => db.table(name).page({ fresh: true }));
  }

  async readOne(): Promise<void> {
    const { cluster } = this.ledger;
    if (this.#made.size === 0) return;
    const name = cluster.random.choose([...this.#made]);
    const span = cluster.begin();
    const answer = await cluster.call(
      `readView ${name}`,
      (db) => rowsOf(db, name),
      this.ledger.excuses,
    );
    if (answer.ok) await this.#check(name, cluster.finish(span), answer.value);
  }

  /** Whether an erasure with that condition takes archived rows out of them all. */
  areReachedBy(where: Row): boolean {
    return [...this.#made].every((name) => picksGroups(VIEWS[name] ?? VIEWS.viewByUser, where));
  }

  async level(): Promise<void> {
    for (const name of this.#made) await this.ledger.cluster.level(name);
  }

  async audit(): Promise<void> {
    const { cluster } = this.ledger;
    for (const name of this.#made) {
      const span = cluster.begin();
      const rows = await cluster.get(`readView ${name}`, (db) => rowsOf(db, name));
      await this.#check(name, cluster.finish(span), rows);
    }
  }

  /** It leaves out the groups of rows that may have changed during the read. */
  async #check(name: string, span: Span, found: readonly Row[]): Promise<void> {
    const { ledger } = this;
    await ledger.history.catchUp();
    const { columns } = this.programs.definitionOf(LAST_VERSION);
    const reaches = (where: Row): boolean => picksGroups(VIEWS[name] ?? VIEWS.viewByUser, where);
    const { sure, unsure } = splitOptions(ledger.optionsIn("view", span, reaches));
    const rows = found.map((row) => "most" in row ? { ...row, most: widened(row.most, "int64") } : row);
    if (name === "viewOfView") {
      if (unsure.length > 0) return;
      const users = [...naiveView(VIEWS.viewByUser, columns, sure).values()].map(({ row }) => row);
      return checkGroups(name, BY_ROWS, naiveView(BY_ROWS, exactColumns(VIEWS.viewByUser, columns), users), rows);
    }
    const query = VIEWS[name];
    const skipped = naiveView(query, columns, unsure);
    const groups: Groups = new Map([...naiveView(query, columns, sure)].filter(([id]) => !skipped.has(id)));
    checkGroups(name, query, groups, rows.filter((row) => !skipped.has(groupIdOf(query, row))));
    const isAfter = ledger.erasures.some(({ span: { end }, rows }) => end < span.start && rows);
    if (groups.size > 0 && isAfter) {
      ledger.cluster.count(`erase: a view of a ${ledger.isKeyed ? "primary-key table" : "log"}`);
    }
  }
}

function rowsOf(db: Database, name: string): Promise<Row[]> {
  return Array.fromAsync(db.table(name).scan({ fresh: true }));
}
