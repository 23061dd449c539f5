// Every change that the table has had, with the tick of its commit, whatever has been erased since. An instance of its
// own, which is microseconds from KV and meets no fault, reads the feed after each commit.
import type { Change } from "../../../actors/api/types.ts";
import { toChanges } from "../../../actors/feed/changes.ts";
import { toRows } from "../../../storage/schema/rows.ts";
import { isKind } from "../../engine/tap.ts";
import type { Row } from "../../model/rules.ts";
import { keyOf, show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import type { Cluster, Span } from "../cluster.ts";
import { type Instance, witnessOf } from "../instance.ts";
import { inLastVersion } from "./programs.ts";

export interface Committed extends Change {
  readonly tick: number;
}

/** A row, from its insert on. A log's has one version. */
export interface Life {
  readonly versions: Committed[];
  /** Its delete, or the reset of its partition. */
  end?: Committed;
}

export const lastRowOf = ({ versions }: Life): Row => versions.at(-1)!.after!;

export function changeInLastVersion(change: Change): Change {
  const [before, after] = [change.before, change.after].map((row) => row && inLastVersion(row));
  return { ...change, before, after };
}

/** The rows that it had at some moment of the span, with null if it had none at one. */
export function statesOf(lives: readonly Life[], { start, end }: Pick<Span, "start" | "end">): (Row | null)[] {
  const steps = lives.flatMap(({ versions, end }) => end ? [...versions, end] : versions);
  const first = steps.findLast(({ tick }) => tick < start);
  return [first?.after ?? null, ...steps.filter(({ tick }) => tick >= start && tick < end).map(({ after }) => after)];
}

const VERSIONSTAMP_LENGTH = 20;

export class History {
  readonly changes: Committed[] = [];
  readonly lives: Life[] = [];
  readonly #ticks = new Map<string, number>();
  readonly #witness: Instance;
  #cursor = "earliest";
  #reading = Promise.resolve();

  constructor(private readonly cluster: Cluster, private readonly name: string, private readonly isKeyed: boolean) {
    this.#witness = witnessOf(cluster, cluster.random.fork());
    const { data } = cluster;
    const commit = data.commit.bind(data);
    data.commit = (atomic) => {
      const result = commit(atomic);
      if (result.ok && !this.#witness.dead && atomic.mutations.some(({ key, value }) => value && isKind(key, "feed"))) {
        this.#ticks.set(result.versionstamp, cluster.tick());
        this.catchUp();
      }
      return result;
    };
  }

  catchUp(): Promise<void> {
    return this.#reading = this.#reading.then(() => this.#read()).catch((error) => this.cluster.clock.fail(error));
  }

  end(): void {
    this.#witness.kill();
  }

  livesOf(key: Row): Life[] {
    return this.lives.filter((life) => keyOf(lastRowOf(life)) === keyOf(key));
  }

  async #read(): Promise<void> {
    const table = (await this.#witness.db).table(this.name);
    for (let caughtUp = false; !caughtUp;) {
      const page = await table.readChanges({ from: this.#cursor });
      for (const segment of page.segments) {
        const tick = this.#ticks.get(segment.stamp.slice(-VERSIONSTAMP_LENGTH))!;
        for (const change of toChanges({ ...page, segments: [segment] }, toRows)) {
          this.#add({ ...changeInLastVersion(change), tick });
        }
      }
      ({ cursor: this.#cursor, caughtUp } = page);
    }
  }

  #add(change: Committed): void {
    const { op, before, after, partition, expired } = change;
    this.cluster.log(() =>
      `change @${change.tick}: ${op} ${show(after ?? before ?? partition)} ${expired ? "expired" : ""}`
    );
    this.changes.push(change);
    if (op === "reset") {
      for (const life of this.lives) if (show(life.versions[0].partition) === show(partition)) life.end ??= change;
      return;
    }
    const life = this.isKeyed ? this.livesOf((after ?? before)!).find(({ end }) => !end) : undefined;
    assert.deepEqual(before, life ? lastRowOf(life) : null, "a change does not follow from the one before");
    if (!life) this.lives.push({ versions: [change] });
    else if (after) life.versions.push(change);
    else life.end = change;
  }
}
