// The calls of a table that go on until they are stopped: `changes`, `watch` and `consume`. The loops are the engine's
// own, and this gives each of them its requests.
import { checkOptionNames, freshIn, watchQueryIn } from "../../actors/api/options.ts";
import type * as api from "../../actors/api/types.ts";
import { type FeedPort, followChanges } from "../../actors/feed/follow.ts";
import type { GroupPort, SlotsOutcome } from "../../actors/feed/groups/protocol.ts";
import type { ChangeHandler } from "../../actors/feed/groups/worker.ts";
import { rowsOf, watchEvents, type WatchPort } from "../../actors/feed/watch/watch.ts";
import { checkedSignal } from "../../storage/abort_signal.ts";
import { willPass } from "../../storage/errors.ts";
import { sleep } from "../../storage/host.ts";
import { copyOf } from "../../storage/schema/copy.ts";
import { pathPart, tablePath, typedAsk } from "./asks.ts";
import { pollsOf, type SentPage, withRowsRead } from "./polls.ts";
import type { RemoteRow } from "./rows.ts";
import { type Ask, clientHost, link, type Transport } from "./transport.ts";

const ABSENT_PAUSE_MS = 1000;

type Scanned = Pick<api.Table, "name" | "describe"> & {
  explain(options: api.ScanOptions): Promise<api.Explanation>;
  page(options: api.ScanOptions): Promise<api.Page<RemoteRow>>;
};

/** Aborts with `signal`, or when the client is closed. Not `AbortSignal.any`, which browsers have had only since 2024. */
function orClosing(transport: Transport, signal: AbortSignal | undefined): { signal: AbortSignal; unlink(): void } {
  transport.closing.throwIfAborted();
  const ended = new AbortController();
  const unlinks = [link(signal, ended), link(transport.closing, ended)];
  return { signal: ended.signal, unlink: () => unlinks.forEach((unlink) => unlink()) };
}

function post<T>(transport: Transport, path: string, body: object, more?: Partial<Ask>): Promise<T> {
  return transport.json({ ...typedAsk("POST", path, body, "always"), ...more });
}

export function consumerPath(table: string, name: string): string {
  return `${tablePath(table)}/consumers/${pathPart("a consumer's name", name)}`;
}

export function groupPath(table: string, name: string): string {
  return `${tablePath(table)}/groups/${pathPart("a group's name", name)}`;
}

export async function* remoteChanges(
  transport: Transport,
  table: string,
  options: api.ChangesOptions,
): AsyncGenerator<api.ChangePage> {
  checkOptionNames("changes", options);
  const { columns, limit, follow = false } = options;
  const where = copyOf(options.where);
  const { signal, unlink } = orClosing(transport, options.signal);
  // A wrong URL should fail. Once the server has answered, a follower outlasts its absence.
  let answered = false;
  const consumer = <T>(name: string, verb: string, body: object): Promise<T> =>
    post(transport, `${consumerPath(table, name)}/${verb}`, body);
  const port: FeedPort<RemoteRow> = {
    host: clientHost,
    async read({ from, waitMs }) {
      const asking = { waitMs, signal, persistent: follow && answered, fresh: !answered && freshIn(options) };
      const page = await pollsOf(transport).read({ table, from, columns, where, limit }, asking);
      answered = true;
      return page;
    },
    consumers: {
      acquire: (name, request) => consumer(name, "acquire", request),
      renew: (name, holder, leaseMs) => consumer(name, "renew", { holder, leaseMs }),
      ack: (name, holder, cursor) => consumer(name, "ack", { holder, cursor }),
      release: (name, holder) => consumer(name, "release", { holder }),
    },
  };
  try {
    yield* followChanges(port, { ...options, signal });
  } finally {
    unlink();
  }
}

export async function* remoteWatch(
  transport: Transport,
  table: Scanned,
  options: api.WatchOptions,
): AsyncGenerator<RemoteRow[]> {
  const query = watchQueryIn(options);
  let fresh = freshIn(options);
  const { signal, unlink } = orClosing(transport, checkedSignal(options.signal));
  const port: WatchPort = {
    host: clientHost,
    definition: async () => (await table.describe()).definition,
    async explain(scan) {
      const explanation = await table.explain({ ...scan as api.ScanOptions, fresh, signal });
      fresh = false;
      return explanation;
    },
    page: (scan) => table.page({ ...scan as api.ScanOptions, signal }),
    async read({ waitMs, ...feed }) {
      const page = await pollsOf(transport).read({ table: table.name, ...feed }, {
        waitMs,
        signal,
        persistent: waitMs > 0,
      });
      return { ...page, schema: page.schema! };
    },
    async outlasts(error) {
      if (willPass(error)) await sleep(clientHost, ABSENT_PAUSE_MS, signal);
      return willPass(error);
    },
  };
  try {
    yield* rowsOf(watchEvents(port, query, signal));
  } finally {
    unlink();
  }
}

export async function remoteConsume(
  transport: Transport,
  table: string,
  options: api.ConsumeOptions,
  handler: ChangeHandler,
): Promise<void> {
  checkOptionNames("consume", options);
  const portOf = (group: string): GroupPort => {
    const path = groupPath(table, group);
    return {
      sync: (request) => post(transport, `${path}/sync`, request),
      async read({ slots, where, waitMs = 0, signal }) {
        const body = { slots, where, wait: waitMs / 1000 };
        const reply = await post<SlotsOutcome & { page: SentPage }>(transport, `${path}/read`, body, {
          extraMs: waitMs,
          signal,
        });
        const { page, ...outcome } = reply;
        return { ...outcome, changes: withRowsRead(page).changes, cursor: page.cursor };
      },
      deadLetter: (table, letter) => post(transport, `${path}/dead-letters`, { table, letter }),
    };
  };
  const { signal, unlink } = orClosing(transport, checkedSignal(options?.signal));
  try {
    // Few pages are workers, so this stays out of a bundle's first file.
    const { consumeChanges } = await import("../../actors/feed/groups/worker.ts");
    await consumeChanges(portOf, clientHost, options, handler, signal);
  } catch (error) {
    if (!transport.closing.aborted || error !== transport.closing.reason) throw error;
  } finally {
    unlink();
  }
}
