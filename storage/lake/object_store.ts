// What the lake needs from the place that holds its files.
import { mapConcurrently } from "../map_concurrently.ts";
import { FreshetError } from "../errors.ts";

/** Bytes `start` up to, but not including, `end`. */
export interface ByteRange {
  start: number;
  end: number;
}

/** Files by relative path, with `/` between folders. A store that cannot be reached throws `unavailable`. */
export interface ObjectStore {
  /** What outside readers put before `/<path>`, such as `file:///data/lake` or `s3://bucket/prefix`. */
  readonly url: string;
  /** Null if there is no such file. A range past the end comes back short. */
  get(path: string, range?: ByteRange): Promise<Uint8Array | null>;
  /** Replaces the file whole or not at all, and durably. */
  put(path: string, bytes: Uint8Array): Promise<void>;
  /** A missing file is no error. */
  delete(path: string): Promise<void>;
  /** The paths of the files directly in `folder`, in any order. They may be deleted meanwhile. */
  list(folder: string): AsyncIterable<string>;
}

export function storeUnavailable(action: string, url: string, cause: unknown): FreshetError {
  const reason = cause instanceof Error ? cause.message : String(cause);
  const message = `Cannot ${action} ${url}: ${reason}. Check that the lake is reachable and that Freshet may use it.`;
  return new FreshetError("unavailable", message, {}, { cause });
}

/** What a record names is not in the lake. That is `corrupt`, unless a newer record shows that it was swept. */
export class MissingFromLake extends FreshetError {
  constructor(message: string, options?: ErrorOptions) {
    super("corrupt", message, {}, options);
  }
}

/** One table's folder in a store. Every file that it is asked to read must be there, and whole. */
export class TableFolder {
  readonly url: string;

  constructor(readonly store: ObjectStore, readonly path: string) {
    this.url = `${store.url}/${path}`;
  }

  urlOf(name: string): string {
    return `${this.url}/${name}`;
  }

  async read(name: string, range?: ByteRange): Promise<Uint8Array> {
    const bytes = await this.readIfThere(name, range);
    if (bytes === null) throw new MissingFromLake(this.#fault(name, "is missing"));
    if (range && bytes.length !== range.end - range.start) {
      throw new FreshetError("corrupt", this.#fault(name, "is cut short"));
    }
    return bytes;
  }

  /** Whatever `parse` throws means that the file is damaged. */
  async decode<T>(name: string, parse: (bytes: Uint8Array) => T): Promise<T> {
    const bytes = await this.read(name);
    return this.decoding(name, () => parse(bytes));
  }

  decoding<T>(name: string, parse: () => T): T {
    try {
      return parse();
    } catch (error) {
      throw new FreshetError("corrupt", this.#fault(name, `is damaged (${(error as Error).message})`));
    }
  }

  #fault(name: string, fault: string): string {
    return `The lake file ${this.urlOf(name)} ${fault}. Put it back from a copy of the lake.`;
  }

  readIfThere(name: string, range?: ByteRange): Promise<Uint8Array | null> {
    return this.store.get(`${this.path}/${name}`, range);
  }

  async has(name: string): Promise<boolean> {
    return await this.readIfThere(name, { start: 0, end: 1 }) !== null;
  }

  write(name: string, bytes: Uint8Array): Promise<void> {
    return this.store.put(`${this.path}/${name}`, bytes);
  }

  delete(name: string): Promise<void> {
    return this.store.delete(`${this.path}/${name}`);
  }

  async *list(folder: string): AsyncIterable<string> {
    for await (const path of this.store.list(`${this.path}/${folder}`)) yield path.slice(this.path.length + 1);
  }
}

/** Requests in flight at once: enough to hide an object store's latency. */
const REQUESTS_MAX = 8;

export function inParallel<T, R>(items: readonly T[], request: (item: T) => Promise<R>): Promise<R[]> {
  return mapConcurrently(items, request, REQUESTS_MAX);
}
