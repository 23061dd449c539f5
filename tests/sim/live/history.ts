// Every change that the table has had, whatever retention has taken since. An instance of its own, which is microseconds
// from KV and meets no fault, reads the plain feed after each commit.
import { toChanges } from "../../../actors/feed/changes.ts";
import { hasCode } from "../../../storage/errors.ts";
import { toRows } from "../../../storage/schema/rows.ts";
import { isKind } from "../../engine/tap.ts";
import type { Row } from "../../model/rules.ts";
import { keyOf, show } from "../../model/shapes.ts";
import type { Change } from "../../../actors/api/types.ts";
import { type Instance, witnessOf } from "../instance.ts";
import type { Workload } from "../workload.ts";

export interface Entry {
  /** Absent where the table was dropped. */
  readonly change?: Change;
  /** The ids of its table and of its commit. */
  readonly table?: string;
  readonly stamp?: string;
  /** It had been committed by then. */
  readonly tick: number;
  /** The table's rows after it. */
  readonly rows: readonly HeldRow[];
}

export interface HeldRow {
  readonly row: Row;
  readonly partition: string;
}

export class History {
  readonly entries: Entry[] = [];
  readonly #instance: Instance;
  #cursor = "earliest";
  #reading = Promise.resolve();

  constructor(private readonly workload: Workload) {
    const { cluster, cluster: { data } } = workload;
    this.#instance = witnessOf(cluster, cluster.random.fork());
    const commit = data.commit.bind(data);
    data.commit = (atomic) => {
      const result = commit(atomic);
      const isNews = ({ key, value }) => key[1] === "table" || (value && isKind(key, "feed"));
      if (result.ok && !this.#instance.dead && atomic.mutations.some(isNews)) this.catchUp();
      return result;
    };
  }

  catchUp(): Promise<void> {
    const { clock } = this.workload.cluster;
    return this.#reading = this.#reading.then(() => this.#read()).catch((error) => clock.fail(error));
  }

  end(): void {
    this.#instance.kill();
  }

  /** How many entries had surely been committed before the tick. */
  lengthAt(tick: number): number {
    return this.entries.findLastIndex((entry) => entry.tick < tick) + 1;
  }

  /** The rows after that many entries. */
  rowsAt(length: number): readonly HeldRow[] {
    return this.entries[length - 1]?.rows ?? [];
  }

  /** Whether that many entries end with the last of a commit. */
  endsCommit(length: number): boolean {
    const [last, next] = [this.entries[length - 1], this.entries[length]];
    return !last?.change || last.stamp !== next?.stamp;
  }

  async #read(): Promise<void> {
    const { workload, workload: { cluster } } = this;
    const table = workload.table(await this.#instance.db);
    try {
      for (let caughtUp = false; !caughtUp;) {
        const page = await table.readChanges({ from: this.#cursor });
        for (const segment of page.segments) {
          const place = { table: page.state.current.id, stamp: segment.stamp, tick: cluster.tick() };
          for (const change of toChanges({ ...page, segments: [segment] }, toRows)) {
            this.entries.push({ change, ...place, rows: this.#rowsAfter(change) });
          }
        }
        ({ cursor: this.#cursor, caughtUp } = page);
      }
    } catch (error) {
      if (!workload.excuses.some((code) => hasCode(error, code))) throw error;
      if (this.#cursor === "earliest") return;
      this.entries.push({ tick: cluster.tick(), rows: [] });
      this.#cursor = "earliest";
      await this.#read();
    }
  }

  #rowsAfter({ op, before, after, partition: name }: Change): HeldRow[] {
    const partition = show(name);
    const isKeyed = this.workload.definition.primaryKey !== undefined;
    const goes = (held: HeldRow): boolean =>
      op === "reset" ? held.partition === partition : isKeyed && keyOf(held.row) === keyOf((after ?? before)!);
    const kept = this.rowsAt(this.entries.length).filter((held) => !goes(held));
    return after ? [...kept, { row: after, partition }] : kept;
  }
}
