// What the HTTP API may ask of a table for any caller. A row token gets a `ScopedTable`, and others the table itself.
import type { Host } from "../../storage/host.ts";
import { WATCHED_BYTES_MAX } from "../../storage/limits.ts";
import type { ResolvedDefinition } from "../../storage/schema/definition_types.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { typeName } from "../../storage/schema/types.ts";
import { toChanges } from "../feed/changes.ts";
import type { Consumers } from "../feed/consumers.ts";
import { rowBytes } from "../feed/page.ts";
import { tooManyBytes, type WatchedRow } from "../feed/watch/result.ts";
import type { WatchPort } from "../feed/watch/watch.ts";
import type { EmbeddedTable } from "./table.ts";

export interface ServedTable extends
  Pick<
    EmbeddedTable,
    | "name"
    | "catchUp"
    | "withState"
    | "describe"
    | "write"
    | "writeStored"
    | "lookup"
    | "openScan"
    | "explain"
    | "aggregateBatches"
    | "readChanges"
    | "dropConsumer"
    | "syncGroup"
    | "readGroup"
    | "dropGroup"
  > {
  readonly consumers: Pick<Consumers, "acquire" | "renew" | "ack" | "release">;
}

export function watchPortOf(table: ServedTable, host: Host, signal: AbortSignal): WatchPort {
  return {
    host,
    // `explain` comes first, and has read the table's record.
    definition: (): Promise<ResolvedDefinition> => table.withState(({ metadata }) => metadata.definition()),
    explain: (query) => table.explain({ ...query, signal }),
    async page(query): Promise<{ rows: WatchedRow[]; next: string | null }> {
      const scan = await table.openScan({ ...query, signal });
      const rows: WatchedRow[] = [];
      let bytes = 0;
      for await (const batch of scan.batches) {
        for (let row = 0; row < batch.length; row++) bytes += rowBytes(batch, row);
        // The scan has spare rows, past the limit.
        if (bytes > 2 * WATCHED_BYTES_MAX) throw tooManyBytes();
        rows.push(...toRows(batch));
      }
      return { rows, next: scan.next() };
    },
    async read(request): ReturnType<WatchPort["read"]> {
      const page = await table.readChanges({ ...request, signal });
      const types = Object.fromEntries(page.columns.map(({ name, type }) => [name, typeName(type)]));
      return { changes: toChanges(page, toRows), cursor: page.cursor, caughtUp: page.caughtUp, types };
    },
  };
}
