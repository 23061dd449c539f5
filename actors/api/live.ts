// The calls of a table that go on until they are stopped: `changes`, `watch` and `consume`. The loops are shared with the
// HTTP client, and this gives each of them the engine's calls.
import { checkedSignal } from "../../storage/abort_signal.ts";
import type { Host } from "../../storage/host.ts";
import { WATCHED_BYTES_MAX } from "../../storage/limits.ts";
import { copyOf } from "../../storage/schema/copy.ts";
import type { ResolvedDefinition } from "../../storage/schema/definition_types.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { toChanges } from "../feed/changes.ts";
import { type FeedPort, followChanges } from "../feed/follow.ts";
import type { GroupPort } from "../feed/groups/protocol.ts";
import { type ChangeHandler, consumeChanges } from "../feed/groups/worker.ts";
import { rowBytes, schemaNameOf } from "../feed/page.ts";
import type { WatchedRow } from "../feed/watch/result.ts";
import { rowsOf, watchEvents, type WatchPort } from "../feed/watch/watch.ts";
import type { Engine } from "./engine.ts";
import { checkOptionNames, freshIn, watchQueryIn } from "./options.ts";
import type { ServedTable } from "./served_table.ts";
import type { EmbeddedTable } from "./table.ts";
import type * as api from "./types.ts";

export async function* embeddedChanges(
  engine: Engine,
  table: EmbeddedTable,
  options: api.ChangesOptions,
): AsyncGenerator<api.ChangePage> {
  checkOptionNames("changes", options);
  const { columns, limit } = options;
  const where = copyOf(options.where);
  let fresh = freshIn(options);
  const port: FeedPort<WatchedRow> = {
    host: engine.context.host,
    consumers: table.consumers,
    async read(request) {
      const page = await table.readChanges({ ...request, columns, where, limit, fresh });
      fresh = false;
      return {
        changes: toChanges(page, toRows),
        cursor: page.cursor,
        caughtUp: page.caughtUp,
        schema: schemaNameOf(page),
      };
    },
  };
  yield* followChanges(port, { ...options, signal: engine.followerSignal(options.signal) });
}

export function watchPortOf(table: ServedTable, host: Host, signal: AbortSignal): WatchPort {
  return {
    host,
    // `explain` comes first, and has read the table's record.
    definition: (): Promise<ResolvedDefinition> => table.withState(({ metadata }) => metadata.definition()),
    explain: (query) => table.explain({ ...query, signal }),
    async page(query): ReturnType<WatchPort["page"]> {
      const scan = await table.openScan({ ...query, signal });
      const rows: WatchedRow[] = [];
      let bytes = 0;
      for await (const batch of scan.batches) {
        for (let row = 0; row < batch.length; row++) bytes += rowBytes(batch, row);
        rows.push(...toRows(batch));
        if (bytes > WATCHED_BYTES_MAX) return { rows, next: null, isHeavy: true };
      }
      return { rows, next: scan.next() };
    },
    async read(request): ReturnType<WatchPort["read"]> {
      const page = await table.readChanges({ ...request, signal });
      return {
        changes: toChanges(page, toRows),
        cursor: page.cursor,
        caughtUp: page.caughtUp,
        schema: schemaNameOf(page),
      };
    },
  };
}

export async function* embeddedWatch(
  engine: Engine,
  table: EmbeddedTable,
  options: api.WatchOptions,
): AsyncGenerator<WatchedRow[]> {
  const query = watchQueryIn(options);
  engine.closing.throwIfAborted();
  const signal = engine.followerSignal(checkedSignal(options.signal));
  if (freshIn(options)) await table.catchUp(signal).catch((error) => signal.aborted || Promise.reject(error));
  yield* rowsOf(watchEvents(watchPortOf(table, engine.context.host, signal), query, signal));
}

export async function embeddedConsume(
  engine: Engine,
  table: EmbeddedTable,
  options: api.ConsumeOptions,
  handler: ChangeHandler,
): Promise<void> {
  checkOptionNames("consume", options);
  engine.closing.throwIfAborted();
  const portOf = (group: string): GroupPort => ({
    sync: (request) => table.syncGroup(group, request),
    async read(request) {
      const { page, ...outcome } = await table.readGroup(group, request);
      return { ...outcome, changes: toChanges(page, toRows), cursor: page.cursor };
    },
    deadLetter: (name, letter) => table.keepDeadLetter(group, name, letter),
  });
  const signal = engine.orClosing(checkedSignal(options?.signal));
  await consumeChanges(portOf, engine.context.host, options, handler, signal)
    .catch((error) => error === engine.closing.reason || Promise.reject(error));
}
