// From a table's name to its actors.
import type { Shard } from "../../storage/kv/keys.ts";
import type { Context } from "../context.ts";
import { Mailbox } from "../mailbox.ts";
import type { PartitionId } from "../metadata/partitions.ts";
import { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { CallOrder } from "./call_order.ts";
import { BucketRef, type CommitListener, Residents } from "./residents.ts";
import { Routes } from "./routes.ts";
import { Wakeups } from "./wakeups.ts";

/** A table's actors within one instance. */
export class OpenTable {
  readonly context: Context;
  readonly actor: TableActor;
  readonly wakeups: Wakeups;
  readonly callOrder: CallOrder;
  /** Each of these is safe to race, as between instances. Doing one of a kind at a time saves work. */
  readonly tasks = { feeding: new Mailbox(), tiering: new Mailbox(), growth: new Mailbox(), erasing: new Mailbox() };
  /** Why its last tiering failed, if it did. The key space tells it from a later table of the same name. */
  lakeError: { readonly space: string; readonly message: string } | undefined;
  #routes: Routes | undefined;

  constructor(readonly router: Router, readonly name: string, onMissing: () => void) {
    this.context = router.context;
    this.actor = new TableActor(this.context, name, onMissing);
    this.wakeups = new Wakeups(this.context);
    this.callOrder = new CallOrder(this.actor);
  }

  routes(state: TableState): Routes {
    if (!this.#routes?.state.hasSameLayoutAs(state)) {
      this.#routes = new Routes(this.actor, state, this.router.residents);
    }
    return this.#routes;
  }

  bucket(state: TableState, partition: PartitionId, shard: Shard): BucketRef {
    return new BucketRef(this.router.residents, state, partition, shard);
  }
}

export class Router {
  readonly residents: Residents;
  readonly #tables = new Map<string, OpenTable>();
  readonly #closer = new AbortController();

  constructor(readonly context: Context, onCommitted: CommitListener) {
    this.residents = new Residents(context, onCommitted, (name) => this.table(name).actor);
  }

  /** Does no I/O. A name with no table is forgotten once its writes have ended: they may yet land in a new one. */
  table(name: string): OpenTable {
    const known = this.#tables.get(name);
    if (known) return known;
    const table: OpenTable = new OpenTable(this, name, () => {
      table.callOrder.dispatching.whenEmpty(() => {
        if (this.#tables.get(name) === table && !table.actor.cached) this.#tables.delete(name);
      });
      table.wakeups.wake();
    });
    this.#tables.set(name, table);
    return table;
  }

  /** Aborts when the instance closes, for whatever keeps a timer between calls. */
  get closed(): AbortSignal {
    return this.#closer.signal;
  }

  close(): void {
    this.#closer.abort();
  }

  /** The tables that this instance has used. */
  get known(): OpenTable[] {
    return [...this.#tables.values()];
  }
}
