// Alters the table's ttl, and knows what some instance may have taken for expired, and when.
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import { expiryOfPartition, expiryOfRow } from "../../model/lifecycle_rules.ts";
import type { Row } from "../../model/rules.ts";
import type { Cluster, Span } from "../cluster.ts";

export type Ticks = Pick<Span, "start" | "end">;

export class Ttl {
  /** Each with the span of the call that set it. */
  readonly #settings: { readonly span: Ticks; readonly definition: TableDefinition }[];
  #turn = Promise.resolve();

  constructor(private readonly cluster: Cluster, private readonly definition: TableDefinition) {
    this.#settings = [{ span: { start: 0, end: 0 }, definition }];
  }

  /** Alters take turns, so that their order is known. */
  alter(): Promise<void> {
    const { cluster, definition } = this;
    return this.#turn = this.#turn.then(async () => {
      const after = cluster.random.choose(["0s", "2s", "10s", "10m", undefined]);
      const ttl = after && { ...definition.ttl, column: "at", after };
      const span = cluster.begin();
      this.#settings.push({ span, definition: { ...definition, ttl } });
      await cluster.get(`setTtl ${after}`, (db) => db.table(definition.name).alter({ ttl: ttl ?? null }));
      cluster.finish(span);
    });
  }

  #inForce({ start, end }: Ticks): TableDefinition[] {
    return this.#settings.filter(({ span }, at) =>
      span.start <= end && (this.#settings[at + 1]?.span.end ?? Infinity) >= start
    )
      .map(({ definition }) => definition);
  }

  mayHaveExpired(row: Row, span: Ticks): boolean {
    return this.#inForce(span).some((one) => expiryOfRow(one, row) <= this.cluster.clocksAt(span.end).latest);
  }

  mayBeLive(row: Row, span: Ticks): boolean {
    return this.#inForce(span).some((one) => expiryOfRow(one, row) > this.cluster.clocksAt(span.start).earliest);
  }

  partitionMayHaveExpired(values: Row, span: Ticks): boolean {
    return this.#inForce(span).some((one) => expiryOfPartition(one, values) <= this.cluster.clocksAt(span.end).latest);
  }

  /** What a call in the span may have found of a stored row, or of the lack of one. */
  readings(row: Row | null, span: Ticks): (Row | null)[] {
    if (!row) return [null];
    return [...this.mayBeLive(row, span) ? [row] : [], ...this.mayHaveExpired(row, span) ? [null] : []];
  }

  /** By the last setting, of a primary-key table's row or a log's partition. */
  expiryOf(row: Row, partition: Row): number {
    const { definition } = this.#settings.at(-1)!;
    return Math.min(expiryOfRow(definition, row), expiryOfPartition(definition, partition));
  }
}
