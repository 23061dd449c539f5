// The views of one table: two with random queries, a view of the first, a mirror, and others that come and go.
import type { Database } from "../../../actors/api/types.ts";
import { checkIndexes } from "../../model/query_checks.ts";
import { viewQueryFor } from "../../model/random_views.ts";
import type { Row } from "../../model/rules.ts";
import { checkGroups, checkView, checkViewFeed } from "../../model/view_checks.ts";
import { areStorable, type ViewQuery } from "../../model/views.ts";
import { assert } from "../../support/assert.ts";
import type { Cluster, Span } from "../cluster.ts";
import { auditIndexes } from "../indexes.ts";
import { type Instance, NO_FAULTS } from "../instance.ts";
import { auditLake } from "../lake.ts";
import type { Steps } from "../workload.ts";
import { FreshReads } from "./fresh_reads.ts";
import type { ViewSource } from "./source.ts";
import { checkNoState, hasOpenBatch } from "./stored.ts";
import { View } from "./view.ts";

/** About as many as a batch of a few pieces makes. */
const COMMITS_MAX = 12;

export class Views {
  /** Each after its source. */
  #lasting: View[];
  readonly #mirror: View | undefined;
  /** Those that were made to be dropped again. A backup may have some. */
  readonly #passing: View[] = [];
  readonly #reads: FreshReads;
  #made = 0;

  constructor(private readonly cluster: Cluster, private readonly source: ViewSource) {
    const { random } = cluster;
    const first = this.#view(this.#someQuery());
    this.#lasting = [first];
    if (source.hasHazards || random.chance(0.5)) this.#lasting.push(this.#view(this.#hazardousQuery()));
    if (Object.keys(first.columns).length > 0 && random.chance(0.6)) {
      const groupable = Object.keys(first.columns).filter((name) =>
        !first.columns[name].startsWith("string") || name in first.query.groupBy
      );
      this.#lasting.push(this.#view(viewQueryFor(first.columns, random.choose, groupable), first));
    }
    if (source.mirror && (source.losesRows || random.chance(0.7))) {
      this.#mirror = this.#view(source.mirror.query);
      this.#lasting.push(this.#mirror);
    }
    this.#reads = new FreshReads(cluster, source, (db) => this.#countedRows(db));
  }

  /** Names sort as the views were made, so each comes after its source. */
  #view(query: ViewQuery, parent?: View): View {
    const name = `${this.source.name}_v${String(this.#made++).padStart(2, "0")}`;
    return new View(this.cluster, this.source, name, query, parent);
  }

  #someQuery(): ViewQuery {
    return viewQueryFor(this.source.columns, this.cluster.random.choose, this.source.groupable);
  }

  /** One that the table's hazards, if it has any, are likely to hold up. */
  #hazardousQuery(): ViewQuery {
    const query = this.#someQuery();
    if (!this.source.hasHazards) return query;
    return this.cluster.random.choose([
      { ...query, select: { ...query.select, total: { function: "sum", column: "big" } } },
      { ...query, groupBy: { g0: { column: "label" } } },
    ]);
  }

  /** Makes some before the first write. Of a table that loses rows, only such views are known to count them all. */
  async start(): Promise<void> {
    for (const view of this.#lasting) {
      if ((this.source.losesRows && !view.parent) || this.cluster.random.chance(0.3)) await view.create();
    }
  }

  steps(): Steps {
    const onSome = (step: (view: View) => Promise<void>) => async () => {
      const view = this.cluster.random.choose(this.#lasting);
      await view.create();
      await step(view);
    };
    return [
      [4, onSome((view) => this.#read(view))],
      [3, onSome((view) => this.source.write().then(() => this.#read(view)))],
      [2, onSome((view) => this.#race(view))],
      [2.5, onSome((view) => this.#interrupt(view))],
      [0.8, onSome((view) => this.#backUpAmidBatches(view))],
      [1.2, onSome((view) => view.rescale())],
      [0.7, onSome((view) => view.rename())],
      [0.7, onSome((view) => view.alterIndexes())],
      [1.2, onSome((view) => view.maintain())],
      [1, () => this.#pass()],
    ];
  }

  #read(view: View, instance?: Instance): Promise<void> {
    return view.query === this.source.mirror?.query
      ? this.#readMirror(view, instance)
      : this.#reads.read(view, instance);
  }

  async #mirroredRows(db: Database, view: View): Promise<Row[]> {
    const groups = await Array.fromAsync(db.table(view.name).scan({ fresh: true }));
    return this.source.mirror!.toRows(groups.map((row) => view.inFirstNames(row)));
  }

  async #readMirror(view: View, instance?: Instance): Promise<void> {
    const { cluster } = this;
    const created = await view.create();
    const span = cluster.begin();
    const excuses = cluster.hasty ? ["cursor_expired"] : [];
    const answer = await cluster.call(
      `fresh-mirror ${view.name}`,
      (db) => this.#mirroredRows(db, view),
      excuses,
      instance,
    );
    if (answer.ok) this.source.mirror!.saw(cluster.finish(span), answer.value, created);
  }

  /** The rows that a level view counts, by the model's names. */
  async #countedRows(db: Database): Promise<Row[]> {
    const { source } = this;
    if (source.losesRows) return await this.#mirroredRows(db, this.#mirror!);
    return (await Array.fromAsync(db.table(source.name).scan())).map(source.inModelNames);
  }

  #disturb(view: View): Promise<void> {
    const { cluster, source } = this;
    return cluster.random.choose([...source.disturbances, () => source.backUp(), () => view.rescale()])();
  }

  /** The view takes batches, and drains and publishes, while a slow instance fixes the moments of a backup. */
  #backUpAmidBatches(view: View): Promise<void> {
    const { cluster, source } = this;
    return cluster.withSlowInstance((slow, roundTripMs) => {
      const feed = async (change: () => Promise<void>): Promise<void> => {
        await cluster.clock.sleep(20 * roundTripMs * cluster.random.next());
        await change();
        await this.#levelOrDie(view, cluster.pickBesides(slow));
      };
      const changes = [source.write, source.write, cluster.random.choose(source.disturbances)];
      return Promise.all([source.backUp(slow), ...changes.map(feed)]);
    });
  }

  /** Has the instance make the view level. Most often it is killed on the way. */
  async #levelOrDie(view: View, instance: Instance): Promise<void> {
    const { cluster } = this;
    if (cluster.faults !== NO_FAULTS) instance.commitsLeft = cluster.random.int(1, COMMITS_MAX);
    const level = (db: Database) => db.table(view.name).page({ fresh: true, limit: 1 });
    await cluster.call(`interruptView ${view.name}`, level, view.excuses, instance);
    instance.commitsLeft = Infinity;
  }

  /** A slow instance applies a batch, and meanwhile the others take it over, go on to later ones, and change the tables. */
  async #race(view: View): Promise<void> {
    const { cluster, source } = this;
    await source.write();
    await cluster.withSlowInstance((slow, roundTripMs) => {
      const overtake = () => source.write().then(() => this.#read(view, cluster.pickBesides(slow)));
      const soon = (step: () => Promise<void>) =>
        cluster.clock.sleep(15 * roundTripMs * cluster.random.next()).then(step);
      return Promise.all([this.#read(view, slow), ...[overtake, overtake, () => this.#disturb(view)].map(soon)]);
    });
  }

  /** An instance is killed in the middle of a batch or a build, and the tables change before another takes over. */
  async #interrupt(view: View): Promise<void> {
    await this.source.write();
    await this.#levelOrDie(view, this.cluster.pick());
    await this.#disturb(view);
  }

  /** Makes a view of the rows that the table has by now, and drops it, at times in the middle of its build. */
  async #pass(reads = this.cluster.random.chance(0.7)): Promise<void> {
    const { source } = this;
    const view = this.#view(source.losesRows ? source.mirror!.query : this.#someQuery());
    this.#passing.push(view);
    await view.create();
    await (reads ? this.#read(view) : view.maintain());
    await view.drop();
  }

  /** Holds each view to its query. Nothing may be writing. Returns those that cannot be level. */
  async #compare(db: Database, views: readonly View[], rows: readonly Row[]): Promise<View[]> {
    const stuck: View[] = [];
    // A view of a view goes first, so that its fresh read has to make both level.
    for (const view of views.toReversed()) {
      const groups = view.groupsOf(rows);
      if (!groups || !areStorable(groups)) stuck.push(view);
      if (!groups) continue;
      const table = db.table(view.name);
      const found = await checkView(table, view.query, groups);
      await checkIndexes(table, found);
      if (view.parent && found.length > 1) this.cluster.count("view: of a view");
    }
    return stuck;
  }

  async #compareLasting(): Promise<{ rows: Row[]; stuck: View[] }> {
    return await this.cluster.get("compareViews", async (db) => {
      const rows = await this.#countedRows(db);
      return { rows, stuck: await this.#compare(db, this.#lasting, rows) };
    });
  }

  /** Once the faults have stopped. It leaves no view stuck, so that upkeep can be done. */
  async audit(): Promise<void> {
    const { cluster, source } = this;
    for (const view of this.#lasting) await view.create();
    if (!source.hasHazards && cluster.random.chance(0.5)) await this.#auditUpkeep();
    if (this.#mirror) await this.#readMirror(this.#mirror);
    const { rows, stuck } = await this.#compareLasting();
    if (stuck.length > 0 && source.mend) {
      await source.mend(rows);
      assert.deepEqual((await this.#compareLasting()).stuck, []);
      cluster.count("view: recovers when its rows are mended");
    } else {
      for (const view of stuck) await view.drop();
      this.#lasting = this.#lasting.filter((view) => !stuck.includes(view));
    }
    for (const view of this.#lasting) await this.#auditAsTable(view);
  }

  /** Once upkeep says that it is done, the views are level with no fresh read. A wrong clock may upset the schedule. */
  async #auditUpkeep(): Promise<void> {
    const { cluster, cluster: { jumps } } = this;
    await (jumps.aheadMs + jumps.behindMs > 0 ? this.level() : cluster.level());
    await cluster.get("readLevelViews", async (db) => {
      const found = await Promise.all(this.#lasting.map(({ name }) => Array.fromAsync(db.table(name).scan())));
      const rows = await this.#countedRows(db);
      this.#lasting.forEach((view, at) => checkGroups(view.name, view.query, view.groupsOf(rows)!, found[at]));
    });
  }

  async #auditAsTable({ name, query, settings }: View): Promise<void> {
    const { cluster } = this;
    await auditIndexes(cluster, name);
    if (settings.lake) {
      await auditLake(cluster, name);
      cluster.count("view: with a lake");
    }
    if (settings.retention !== "forever") return;
    await cluster.get(`feedOfView ${name}`, async (db) => {
      await checkViewFeed(db.table(name), query, await Array.fromAsync(db.table(name).scan()));
    });
  }

  /** Once upkeep is level, when the lake may be alone in having most of a log's rows. */
  auditNewView(): Promise<void> {
    return this.#pass(true);
  }

  async level(): Promise<void> {
    for (const { name } of this.#lasting) await this.cluster.level(name);
  }

  /** A restored view gets level with the restored table, and can take out all that it had from before. */
  async auditCopy(copy: Database, backup: Span): Promise<void> {
    const { cluster, source } = this;
    const names = await copy.listTables();
    const views = [...this.#lasting, ...source.losesRows ? [] : this.#passing].filter(({ name }) =>
      names.includes(name)
    );
    for (const { name } of views) if (await hasOpenBatch(copy, name)) cluster.count("view: a backup in mid-batch");
    const rows = await this.#countedRows(copy);
    if (source.losesRows) source.mirror!.saw(backup, rows, await this.#mirror!.create());
    await this.#compare(copy, views, rows);
    if (source.empty) await this.#emptyOut(copy, views);
  }

  /** Once storage has levelled off, so that all of the state comes from merged runs. */
  async auditEmptied(): Promise<void> {
    if (this.source.empty) await this.cluster.get("emptyViews", (db) => this.#emptyOut(db, this.#lasting));
  }

  async #emptyOut(db: Database, views: readonly View[]): Promise<void> {
    await this.source.empty!(db);
    await this.#compare(db, views, []);
    for (const view of views) if (view.groupsOf([])!.size === 0) await checkNoState(db, view.name);
  }
}
