// One resolved route for each physical path: its assigner and its buckets together. Routes hold for one
// layout of a table. Whoever uses one proves that layout current afterwards, by a check or a read of `current`.
import { isWithin } from "../../storage/host.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import type { PartitionSpec } from "../../storage/schema/partition_spec.ts";
import { Mailbox } from "../mailbox.ts";
import { bucketTotal, type Generation, retiredGenerations, shardAt } from "../metadata/generation.ts";
import { createPartitions, type PartitionId, type PartitionRecord, readPartitions } from "../metadata/partitions.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { Assigner } from "./assigners.ts";
import { Paths } from "./paths.ts";
import { Proofs } from "./proofs.ts";
import { BucketRef, type Residents } from "./residents.ts";

/** Past this many paths of one spec, they are forgotten and resolved again as needed. */
const PATHS_MAX = 20_000;

/** The buckets of one generation of a partition. */
export class BucketSet {
  readonly total: number;
  readonly assigner: Assigner;
  readonly #refs: BucketRef[] = [];

  constructor(private readonly routes: Routes, readonly partition: PartitionId, readonly generation: Generation) {
    this.total = bucketTotal(generation.buckets);
    const first = Math.floor(routes.table.context.host.random() * this.total);
    this.assigner = new Assigner(this.total, first, (index) => this.at(index).actor.batchesTaken);
  }

  at(index: number): BucketRef {
    const { state, residents } = this.routes;
    this.#refs[index] ??= new BucketRef(residents, state, this.partition, shardAt(this.generation, index));
    return this.#refs[index];
  }
}

export class Route {
  /** Undefined until the partition is known to exist. */
  live: BucketSet | undefined;
  /** Whether the partition had retired generations when it was resolved. */
  hasRetired = false;
  /** Those among them that hold idempotency marks, once asked for. */
  marked: BucketSet[] | undefined;
  /** When a lookup last proved that the partition does not exist, and how many creations had ended by then. */
  absent: { readonly time: number; readonly creations: number } | undefined;

  constructor(readonly partition: PartitionId) {}
}

/** Rows of a call, by route. */
export type Split = (readonly [Route, readonly number[]])[];

export class Routes {
  readonly #paths = new Map<PartitionSpec, Paths<Route>>();
  readonly #creations = new Mailbox();
  #creationsEnded = 0;
  readonly proofs: Proofs;

  /** They hold for every state with the same layout as `state`. */
  constructor(readonly table: TableActor, readonly state: TableState, readonly residents: Residents) {
    this.proofs = new Proofs(table.context, table.key);
  }

  paths(spec: PartitionSpec = this.state.metadata.defaultSpec): Paths<Route> {
    let paths = this.#paths.get(spec);
    if (!paths || paths.count > PATHS_MAX) {
      paths = new Paths(this.state.metadata, spec, (partition) => {
        this.table.context.counters.pathsMade++;
        return new Route(partition);
      });
      this.#paths.set(spec, paths);
    }
    return paths;
  }

  /** Those `rows` of a call, by route. The routes of a very wide call are not kept after it. */
  split(bound: BoundRows, rows: readonly number[]): Split {
    const paths = this.paths();
    try {
      return paths.split(bound, rows);
    } finally {
      if (paths.count > PATHS_MAX) this.#paths.delete(this.state.metadata.defaultSpec);
    }
  }

  /** Resolves those routes whose partitions exist. */
  async find(routes: readonly Route[]): Promise<void> {
    const wanted = routes.filter((route) => !route.live);
    this.#resolve(wanted, await readPartitions(this.state, wanted.map((route) => route.partition)));
  }

  /** Resolves the route of a table that has no partition fields. */
  resolveOnly(record: PartitionRecord | undefined): void {
    const [[route]] = this.paths().split({ length: 0, columns: [], bytes: 0 }, []);
    this.#resolve([route], [record]);
  }

  /** Call it before `find`, and call the result once the layout has been proved current. */
  watchAbsence(routes: readonly Route[]): () => void {
    const absent = { time: this.table.context.host.now(), creations: this.#creationsEnded };
    return () => {
      for (const route of routes) if (!route.live) route.absent = absent;
    };
  }

  /** Whether a partition was absent less than `ms` ago, and this instance cannot have created it since. */
  wasAbsent({ absent }: Route, ms: number): boolean {
    return absent?.creations === this.#creationsEnded && isWithin(this.table.context.host, ms, absent.time);
  }

  /** Resolves the routes, creating partitions. Returns false if `state` is stale. Callers go on in order. */
  create(state: TableState, routes: readonly Route[]): Promise<boolean> {
    return this.#creations.run(async () => {
      const wanted = routes.filter((route) => !route.live);
      if (wanted.length === 0) return true;
      const records = await createPartitions(state, wanted.map((route) => route.partition));
      this.#creationsEnded++;
      if (records) this.#resolve(wanted, records);
      return records !== undefined;
    });
  }

  #resolve(routes: readonly Route[], records: readonly (PartitionRecord | undefined)[]): void {
    routes.forEach((route, index) => {
      this.table.context.counters.routesResolved++;
      const { live, retired = false } = records[index] ?? {};
      route.hasRetired = retired;
      route.live ??= live && new BucketSet(this, route.partition, live);
    });
  }

  /** A resolved route's retired generations that hold idempotency marks. */
  async marked(route: Route): Promise<BucketSet[]> {
    if (!route.hasRetired) return [];
    route.marked ??= (await retiredGenerations(this.state.blobs, route.partition.key))
      .filter(({ marked }) => marked).map((generation) => new BucketSet(this, route.partition, generation));
    return route.marked;
  }
}
