// A fresh read in mid-run. The table is read before it and after it, and each of the view's groups must be that of the
// table at some moment between the two.
import type { Database } from "../../../actors/api/types.ts";
import { readFeed } from "../../model/feed_rules.ts";
import { sorted } from "../../model/query_checks.ts";
import type { Row } from "../../model/rules.ts";
import { show } from "../../model/shapes.ts";
import { rowsByGroup, someFreshRead, UNSTORABLE_CODES } from "../../model/view_checks.ts";
import { areStorable, type Groups, isRowOf } from "../../model/views.ts";
import { assert } from "../../support/assert.ts";
import type { Answer, Cluster } from "../cluster.ts";
import type { Instance } from "../instance.ts";
import type { ViewSource } from "./source.ts";
import type { View } from "./view.ts";

/** A stretch of the table's history. */
interface Window {
  readonly first: Row[];
  /** The table's rows at each moment since it was opened, if they can be told. */
  close(): Promise<Row[][] | undefined>;
}

interface Reading {
  readonly answer: Answer<Row[]>;
  /** The groups that it asked for, if not all. */
  readonly ids?: string[];
}

export class FreshReads {
  /** `countedRows` gives the rows that a level view counts. */
  constructor(
    private readonly cluster: Cluster,
    private readonly source: ViewSource,
    private readonly countedRows: (db: Database) => Promise<Row[]>,
  ) {}

  async read(view: View, instance?: Instance): Promise<void> {
    const { cluster, source } = this;
    const window = await (source.hasWholeFeed ? this.#windowOfChanges() : this.#windowOfScans());
    if (!window) return;
    const groups = view.groupsOf(window.first);
    const looksUp = groups && areStorable(groups) && groups.size > 0 && cluster.random.chance(0.3);
    const reading = await (looksUp ? this.#lookUp(view, groups, instance) : this.#readAll(view, instance));
    if (!reading.answer.ok && !UNSTORABLE_CODES.includes(reading.answer.code)) return;
    const moments = await window.close();
    // A view takes a batch bucket by bucket, so a view of it may see what the table never had.
    if (!moments || (view.parent && moments.length > 1)) return;
    this.#check(view, reading, moments.map((rows) => view.groupsOf(rows)));
  }

  async #windowOfChanges(): Promise<Window | undefined> {
    const { cluster, source } = this;
    const replica = source.replica();
    const feed = (from: string) =>
      cluster.call("feed", (db) => readFeed(db.table(source.name), { from }), ["cursor_expired"]);
    const snapshot = await feed("snapshot");
    if (!snapshot.ok) return undefined;
    const first = replica.apply(snapshot.value.changes).rows.map(source.inModelNames);
    const close = async () => {
      const later = await feed(snapshot.value.cursor);
      if (!later.ok) return undefined;
      return [first, ...later.value.changes.map((change) => replica.apply([change]).rows.map(source.inModelNames))];
    };
    return { first, close };
  }

  /** It can tell only that nothing has changed. A partition may come and go unseen, so no drop may have begun. */
  async #windowOfScans(): Promise<Window | undefined> {
    const { cluster, source } = this;
    const scan = () => cluster.call("countedRows", this.countedRows, ["cursor_expired"]);
    const layout = () =>
      cluster.call("layout", async (db) => (await db.engine.router.table(source.name).actor.refresh()).current.layout);
    const [layoutBefore, before] = [await layout(), await scan()];
    if (!layoutBefore.ok || !before.ok) return undefined;
    const close = async () => {
      const [after, layoutAfter] = [await scan(), await layout()];
      if (!after.ok || !layoutAfter.ok || layoutAfter.value !== layoutBefore.value) return undefined;
      return show(sorted(before.value)) === show(sorted(after.value)) ? [before.value] : undefined;
    };
    return { first: before.value, close };
  }

  async #readAll(view: View, instance?: Instance): Promise<Reading> {
    const { cluster } = this;
    const [way, read] = someFreshRead(cluster.random.choose);
    // A snapshot of the view ends with its retention.
    const excuses = [
      ...view.excuses,
      ...way === "changes" && view.settings.retention !== "forever" ? ["cursor_expired"] : [],
    ];
    const call = () =>
      cluster.call(`fresh-${way} ${view.name}`, (db) => read(db.table(view.name), view.query), excuses, instance);
    // Only an aggregate names columns.
    return { answer: await (way === "aggregate" ? view.withNames(call) : call()) };
  }

  #lookUp(view: View, groups: Groups, instance?: Instance): Promise<Reading> {
    const { cluster } = this;
    const isOne = cluster.random.chance(0.4);
    const ids = isOne ? [cluster.random.choose([...groups.keys()])] : [...groups.keys()];
    return view.withNames(async (names) => {
      const keyOf = (row: Row) =>
        Object.fromEntries(Object.keys(view.query.groupBy).map((name) => [names[name], row[name]]));
      const keys = ids.map((id) => keyOf(groups.get(id)!.row));
      const lookUp = async (db: Database): Promise<Row[]> => {
        const table = db.table(view.name);
        const rows = isOne ? [await table.get(keys[0], { fresh: true })] : await table.getMany(keys, { fresh: true });
        return rows.filter((row) => row !== null);
      };
      const answer = await cluster.call(
        `fresh-${isOne ? "get" : "getMany"} ${view.name}`,
        lookUp,
        view.excuses,
        instance,
      );
      return { answer, ids };
    });
  }

  #check({ name, query }: View, { answer, ids }: Reading, moments: readonly (Groups | undefined)[]): void {
    const storable = moments.filter((groups) => groups && areStorable(groups));
    if (!answer.ok) {
      assert.ok(storable.length < moments.length, `a fresh read of the view ${name} met ${answer.code} for no reason`);
      return this.cluster.count("view: a fresh read is refused");
    }
    assert.ok(moments.length > 1 || storable.length > 0, `the view ${name} cannot store a group, and was read fresh`);
    const found = rowsByGroup(name, query, answer.value);
    for (const id of ids ?? new Set([...moments[0]!.keys(), ...found.keys()])) {
      if (moments.some((groups) => isRowOf(groups!.get(id), found.get(id)))) continue;
      const possible = new Set(moments.map((groups) => show(groups!.get(id)?.row)));
      assert.fail(
        `the view ${name} is not its query: a fresh read has ${show(found.get(id))} for ${[...possible].join(" or ")}`,
      );
    }
    this.cluster.count(`view: a fresh read ${moments.length > 1 ? "amid writes" : "of a quiet table"}`);
  }
}
