// Wraps a real Deno KV to count what it is asked, in billed units, and to make it seem far away.
import { setTimeout as sleep } from "node:timers/promises";
import { serialize } from "node:v8";
import { entryBytes, Usage } from "../../storage/kv/usage.ts";

export { Usage };

const LIST_BATCH_DEFAULT = 100;

type Entry = Deno.KvEntryMaybe<unknown>;

function sizeOf(value: unknown): number {
  if (value === null) return 0;
  return value instanceof Uint8Array ? value.length : serialize(value).length;
}

function bytesOf({ key, value }: Entry): number {
  return entryBytes(key, sizeOf(value));
}

export class TappedKv {
  /** Use this in place of the real one. */
  readonly kv: Deno.Kv;
  /** Replace it to count from zero. */
  usage: Usage = new Usage();
  /** Told of each entry that is read, with its size. */
  onRead?: (key: Deno.KvKey, bytes: number) => void;
  /** Added to every round trip. */
  delayMs = 0;
  /** Turns each `getMany` into single `get` calls, and lets one read run at a time. */
  oneKeyAtATime = false;
  /** Round trips under way. */
  pending = 0;
  /** The longest chain of round trips so far in which each began after the one before had ended. */
  trips = 0;
  readonly #real: Deno.Kv;
  #lastRead: Promise<unknown> = Promise.resolve();

  constructor(real: Deno.Kv) {
    this.#real = real;
    const tapped: Record<PropertyKey, unknown> = {
      get: async (key: Deno.KvKey): Promise<Entry> => (await this.#getMany([key]))[0],
      getMany: this.#getMany.bind(this),
      list: this.#list.bind(this),
      watch: this.#watch.bind(this),
      atomic: this.#atomic.bind(this),
      set: (key: Deno.KvKey, value: unknown) => this.#atomic().set(key, value).commit(),
      delete: (key: Deno.KvKey) => this.#atomic().delete(key).commit(),
    };
    this.kv = new Proxy(real, {
      get(target, name): unknown {
        if (Object.hasOwn(tapped, name)) return tapped[name];
        const member = Reflect.get(target, name);
        return typeof member === "function" ? member.bind(target) : member;
      },
    });
  }

  static async open(path: string): Promise<TappedKv> {
    return new TappedKv(await Deno.openKv(path));
  }

  [Symbol.dispose](): void {
    this.#real.close();
  }

  async #roundTrip<T>(call: () => Promise<T>): Promise<T> {
    this.pending++;
    const trip = this.trips + 1;
    try {
      if (this.delayMs > 0) await sleep(this.delayMs);
      return await call();
    } finally {
      this.pending--;
      this.trips = Math.max(this.trips, trip);
    }
  }

  #countRead(entry: Entry): void {
    this.usage.addRead(bytesOf(entry));
    this.onRead?.(entry.key, bytesOf(entry));
  }

  async #getMany(keys: readonly Deno.KvKey[]): Promise<Entry[]> {
    this.usage.reads += this.oneKeyAtATime ? keys.length : 1;
    const entries = this.oneKeyAtATime
      ? await Promise.all(keys.map((key) => this.#getInTurn(key)))
      : await this.#roundTrip(() => this.#real.getMany(keys));
    for (const entry of entries) this.#countRead(entry);
    return entries;
  }

  #getInTurn(key: Deno.KvKey): Promise<Entry> {
    const read = this.#lastRead.then(() => this.#roundTrip(() => this.#real.get(key)));
    this.#lastRead = read;
    return read;
  }

  async *#list(selector: Deno.KvListSelector, options: Deno.KvListOptions = {}): AsyncGenerator<Entry> {
    const batchSize = Math.min(1000, options.batchSize ?? options.limit ?? LIST_BATCH_DEFAULT);
    const entries = this.#real.list(selector, { ...options, batchSize });
    for (let left = options.limit ?? Infinity; left > 0; left -= batchSize) {
      const batch: Entry[] = [];
      await this.#roundTrip(async () => {
        while (batch.length < batchSize) {
          const next = await entries.next();
          if (next.done) break;
          batch.push(next.value);
        }
      });
      const bytes = batch.reduce((sum, entry) => sum + bytesOf(entry), 0);
      this.usage.reads++;
      this.usage.addRead(bytes);
      for (const entry of batch) this.onRead?.(entry.key, bytesOf(entry));
      yield* batch;
      if (batch.length < batchSize) return;
    }
  }

  #watch(keys: readonly Deno.KvKey[], options?: { raw?: boolean }): ReadableStream<Entry[]> {
    return this.#real.watch(keys, options).pipeThrough(
      new TransformStream<Entry[], Entry[]>({
        transform: (entries, controller): void => {
          for (const entry of entries) this.#countRead(entry);
          controller.enqueue(entries);
        },
      }),
    );
  }

  #atomic(): Deno.AtomicOperation {
    const atomic = this.#real.atomic();
    const [set, remove, commit] = [atomic.set.bind(atomic), atomic.delete.bind(atomic), atomic.commit.bind(atomic)];
    atomic.set = (key, value, options): Deno.AtomicOperation => {
      this.usage.addWrite(entryBytes(key, sizeOf(value)));
      return set(key, value, options);
    };
    atomic.delete = (key): Deno.AtomicOperation => {
      this.usage.addWrite(entryBytes(key, 0));
      return remove(key);
    };
    atomic.commit = (): ReturnType<typeof commit> => {
      this.usage.commits++;
      return this.#roundTrip(commit);
    };
    return atomic;
  }
}
