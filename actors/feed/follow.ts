// The loop behind `changes()`, for the embedded engine and the HTTP client alike. It uses nothing of Deno.
import { isSealed } from "../../storage/codec/sealed.ts";
import { hasCode, invalid } from "../../storage/errors.ts";
import { type Host, randomId } from "../../storage/host.ts";
import type { ChangePage, ChangesOptions } from "./types.ts";

export const WAIT_MS = 25_000;
/**
 * The wait of a follower that is behind. It nearly always has changes to read, so it does not wait at all, but only a
 * read that may wait counts as a follower's and shares all that the others have read.
 */
export const BEHIND_WAIT_MS = 500;
const LEASE_MS_DEFAULT = 30_000;

export interface ConsumerPort {
  acquire(name: string, options: { holder: string; from?: string; leaseMs?: number }): Promise<{ cursor: string }>;
  renew(name: string, holder: string, leaseMs?: number): Promise<unknown>;
  ack(name: string, holder: string, cursor: string): Promise<unknown>;
  release(name: string, holder: string): Promise<unknown>;
}

export interface FeedPort<R> {
  read(
    request: { from?: string; waitMs: number; signal?: AbortSignal },
  ): Promise<Omit<ChangePage<R>, "ack"> & { schema?: string }>;
  readonly consumers: ConsumerPort;
  readonly host: Host;
}

/** A registered symbol, since a page may come from another bundle's copy of this module. */
const SCHEMA = Symbol.for("freshet.schema");

/** Differs between two pages if the table's columns or indexes do. Undefined from a server of release 0.1. */
export function schemaOfPage(page: ChangePage): string | undefined {
  return Reflect.get(page, SCHEMA);
}

/** A consumer's lease, renewed in the background for as long as its worker reads. */
class Lease {
  readonly holder: string;
  /** Set once another worker has taken over. */
  lost: unknown;
  #cancel: (() => void) | undefined;
  #renewing: Promise<void> | undefined;
  #released = false;

  constructor(private readonly port: FeedPort<unknown>, readonly name: string, private readonly ms: number) {
    this.holder = randomId(port.host);
  }

  async acquire(from: string | undefined): Promise<string> {
    const { cursor } = await this.port.consumers.acquire(this.name, { holder: this.holder, from, leaseMs: this.ms });
    this.#renewLater();
    return cursor;
  }

  #renewLater(): void {
    if (this.#released || this.lost) return;
    const renew = async (): Promise<void> => {
      try {
        await this.port.consumers.renew(this.name, this.holder, this.ms);
      } catch (error) {
        // Any other failure may pass, and the next renewal may still be in time.
        if (hasCode(error, "conflict")) this.lost = error;
      }
      this.#renewLater();
    };
    this.#cancel = this.port.host.timer(this.ms / 3, () => {
      this.#renewing = renew();
    }, true);
  }

  /** A lease that cannot be released runs out by itself. */
  async release(): Promise<void> {
    this.#released = true;
    this.#cancel?.();
    await this.#renewing;
    await this.port.consumers.release(this.name, this.holder).catch(() => {});
  }
}

export async function* followChanges<R>(port: FeedPort<R>, options: ChangesOptions): AsyncGenerator<ChangePage<R>> {
  const { follow = false, signal, consumer, leaseMs = LEASE_MS_DEFAULT } = options;
  const lease = consumer === undefined ? undefined : new Lease(port, consumer, leaseMs);
  if (follow && signal?.aborted) return;
  signal?.throwIfAborted();
  let from = lease ? await lease.acquire(options.from) : options.from;
  try {
    for (let first = true, wasCaughtUp = false;; first = false) {
      signal?.throwIfAborted();
      const waitMs: number = first || !follow ? 0 : wasCaughtUp ? WAIT_MS : BEHIND_WAIT_MS;
      const { changes, cursor, caughtUp, schema } = await port.read({ from, waitMs, signal });
      if (lease?.lost) throw lease.lost;
      const ack = async (): Promise<void> => {
        if (!lease) throw invalid("Cannot ack a page that no consumer read. Pass `consumer` to changes().");
        await port.consumers.ack(lease.name, lease.holder, cursor);
      };
      const page = Object.defineProperty({ changes, cursor, caughtUp }, "ack", { value: ack }) as ChangePage<R>;
      Object.defineProperty(page, SCHEMA, { value: schema });
      // A reader that stores its place must hear that it has passed other rows' changes, or retention would overtake it.
      const hasPassedOthers = cursor !== from && (options.where !== undefined || isSealed(cursor));
      if (first || changes.length > 0 || (caughtUp && !wasCaughtUp) || hasPassedOthers) yield page;
      if (caughtUp && !follow) return;
      from = cursor;
      wasCaughtUp = caughtUp;
    }
  } catch (error) {
    if (!(follow && signal?.aborted)) throw error;
  } finally {
    await lease?.release();
  }
}
