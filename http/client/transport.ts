// Sends requests, turns failures into FreshetErrors, and repeats what is safe to repeat.
import { type ErrorCode, FreshetError, invalid, isPassing } from "../../storage/errors.ts";
import { type Host, sleep, systemHost } from "../../storage/host.ts";
import { fromWireError, type WireError } from "../wire/errors.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { checkOptions } from "../wire/options.ts";
import { chunksOf, started, streamOf } from "../wire/streams.ts";

/** Options of `connect`. */
export interface ConnectOptions {
  /** The admin's token, or a scoped one. */
  token?: string;
  /** Sends a request. A `createHandler` result will do, with no socket between. Default: the global `fetch`. */
  fetch?: (request: Request) => Response | Promise<Response>;
  /** How often a call is sent again, with growing pauses, when that is safe. Default: 8, over about 5 seconds. */
  retries?: number;
  /** How long a call waits for its reply. Files, backups, upkeep and fresh reads have no limit. Default: 60,000. */
  timeoutMs?: number;
}

/** A request's body. A function gives its chunks, and is called once for each attempt. */
export type Body = string | Uint8Array | Blob | (() => AsyncIterator<Uint8Array | string>);

export interface Ask {
  method: "GET" | "PUT" | "POST" | "PATCH" | "DELETE";
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  headers?: Record<string, string>;
  body?: Body;
  /** When it may be sent again: after any doubt, only after a refusal for overload, or never. */
  repeat: "always" | "if_refused" | "never";
  /** How much longer than an ordinary call it may take. */
  extraMs?: number;
  /** Goes on trying for as long as the server is away. */
  persistent?: boolean;
  /** Named in an error whose outcome is unknown, so that the caller can try again with it. */
  idempotencyKey?: string;
  /** For a call whose reply says what it changed. With it, a retry hears what the lost attempts did. */
  callId?: string;
  signal?: AbortSignal;
}

/** Reads a successful reply's body. */
type ReplyReader<T> = (chunks: AsyncGenerator<Uint8Array>) => Promise<T>;

const FIRST_PAUSE_MS = 100;
const PAUSE_MS_MAX = 3000;
const RETRY_AFTER_MS_MAX = 30_000;
const TIMER_MS_MAX = 2 ** 31 - 1;

/** For a refusal that came from a proxy, or from some other server. */
const CODE_OF_FOREIGN_STATUS: Readonly<Record<number, ErrorCode>> = {
  401: "unauthorized",
  403: "forbidden",
  413: "too_large",
  429: "overloaded",
};

export const clientHost: Host = {
  ...systemHost,
  timer(ms: number, callback: () => void, background = false): () => void {
    const timer = setTimeout(callback, ms);
    if (background) (timer as unknown as { unref?(): void }).unref?.();
    return () => clearTimeout(timer);
  },
};

async function readText(chunks: AsyncIterable<Uint8Array>): Promise<string> {
  const decoder = new TextDecoder();
  let text = "";
  for await (const chunk of chunks) text += decoder.decode(chunk, { stream: true });
  return text;
}

/** Settles as `work` does, or rejects as soon as `signal` aborts: a `fetch` of the caller's may ignore signals. */
function until<T>(signal: AbortSignal, work: T | Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    Promise.resolve(work).then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Makes `follower` abort when `signal` does, and returns a function that undoes that. */
export function link(signal: AbortSignal | undefined, follower: AbortController): () => void {
  const abort = (): void => follower.abort(signal!.reason);
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  return () => signal?.removeEventListener("abort", abort);
}

function mayRepeat(error: unknown, { repeat }: Ask): boolean {
  if (!(error instanceof FreshetError) || repeat === "never") return false;
  if (repeat === "if_refused") return error.code === "overloaded";
  const code = error.code === "partial" ? error.details.cause?.code : error.code;
  return isPassing(code);
}

/** A retry's refusal says nothing of the attempts before it, so it must not be read as "nothing was stored". */
function refusedInDoubt(error: unknown, { idempotencyKey }: Ask): unknown {
  if (!(error instanceof FreshetError)) return error;
  const details = { ...error.details, inDoubt: true, ...idempotencyKey !== undefined && { idempotencyKey } };
  const message = `${error.message} An earlier attempt of this call may have been stored, whole or in part.`;
  return new FreshetError(error.code, message, details);
}

/** In a browser, a relative URL is read as `fetch` would read it. */
function serverUrl(given: string | URL): URL {
  const { document, location } = globalThis as { document?: { baseURI: string }; location?: { href: string } };
  const page = typeof given === "string" && given !== "" ? document?.baseURI ?? location?.href : undefined;
  const url = URL.canParse(String(given), page) ? new URL(given, page) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password && !url.search) return url;
  const examples = '"http://127.0.0.1:8787", or in a browser "/db"';
  throw invalid(`Cannot connect: give a URL such as ${examples}, and any token in the options.`);
}

/**
 * Neither setting follows a redirect. With any but "error", fetch keeps a copy of a streamed body in case it must be
 * sent again; Cloudflare's workerd has only "manual".
 */
function redirectSetting(url: string): RequestRedirect {
  try {
    return new Request(url, { redirect: "error" }).redirect as RequestRedirect;
  } catch {
    return "manual";
  }
}

export class Transport {
  readonly #base: string;
  readonly #headers: Record<string, string>;
  readonly #fetch: NonNullable<ConnectOptions["fetch"]>;
  readonly #redirect: RequestRedirect;
  readonly #retries: number;
  readonly #timeoutMs: number;
  readonly #calls = new Set<Promise<unknown>>();
  readonly #closer = new AbortController();

  constructor(url: string | URL, options: ConnectOptions) {
    const base = serverUrl(url);
    checkOptions("connect", options, { token: null, fetch: null, retries: 0, timeoutMs: 1 });
    const { token, fetch: send = (request) => fetch(request), retries = 8, timeoutMs = 60_000 } = options;
    if (token && !/^[!-~]+$/.test(token)) throw invalid("Cannot use the token: it has spaces or is not ASCII.");
    this.#base = base.origin + base.pathname.replace(/\/+$/, "");
    this.#headers = token ? { authorization: `Bearer ${token}` } : {};
    this.#fetch = send;
    this.#redirect = redirectSetting(this.#base);
    this.#retries = retries;
    this.#timeoutMs = timeoutMs;
  }

  /** Aborts at `close`. It is for calls that would otherwise never end. */
  get closing(): AbortSignal {
    return this.#closer.signal;
  }

  /** The reply as JSON, or undefined if it has no body. */
  json<T>(ask: Ask | Promise<Ask>): Promise<T> {
    return this.call(ask, async (chunks) => {
      const text = await readText(chunks);
      try {
        return text === "" ? undefined : JSON.parse(text);
      } catch {
        throw this.lost(new Error("its reply is not JSON"));
      }
    });
  }

  /** A failure while `read` runs is tried again too. */
  async call<T>(ask: Ask | Promise<Ask>, read: ReplyReader<T>): Promise<T> {
    const { aborted: closed, reason } = this.closing;
    const call = Promise.resolve(ask).then((ask) => closed ? Promise.reject(reason) : this.#repeating(ask, read));
    this.#calls.add(call);
    return await call.finally(() => this.#calls.delete(call));
  }

  /** The reply's body, at the caller's pace. Only a failure before its first chunk is tried again. */
  async *stream(ask: Ask): AsyncGenerator<Uint8Array> {
    yield* await this.call(ask, started);
  }

  /** Refuses new calls, and waits for those under way. */
  async close(): Promise<void> {
    this.#closer.abort(invalid("Cannot use the database: it is closed. Connect again."));
    await Promise.allSettled(this.#calls);
  }

  /** The error for a reply that did not arrive whole. */
  lost(cause: unknown): FreshetError {
    const why = cause instanceof Error ? (cause.cause instanceof Error ? cause.cause : cause).message : String(cause);
    const mend = "The outcome is unknown: check the server, and try again, with the same idempotency key for a write.";
    return new FreshetError("unavailable", `Cannot get a reply from ${this.#base}: ${why}. ${mend}`, {}, { cause });
  }

  async #repeating<T>(ask: Ask, read: ReplyReader<T>): Promise<T> {
    /** The last failure of an attempt that may have changed something. */
    let doubt: FreshetError | undefined;
    for (let attempt = 0;; attempt++) {
      try {
        return await this.#attempt(ask, read);
      } catch (error) {
        ask.signal?.throwIfAborted();
        if (!mayRepeat(error, ask)) throw doubt ? refusedInDoubt(error, ask) : error;
        const failure = error as FreshetError;
        if (ask.callId !== undefined && failure.code !== "overloaded") doubt = failure;
        if (attempt >= this.#retries && !ask.persistent) {
          // `overloaded` would say that nothing was stored.
          const told = doubt ?? failure;
          if (ask.idempotencyKey !== undefined) told.details.idempotencyKey = ask.idempotencyKey;
          throw told;
        }
        const backOffMs = clientHost.random() * Math.min(PAUSE_MS_MAX, FIRST_PAUSE_MS * 2 ** attempt);
        await sleep(clientHost, Number(failure.details.retryAfterMs ?? 0) + backOffMs, ask.signal);
      }
    }
  }

  async #attempt<T>(ask: Ask, read: ReplyReader<T>): Promise<T> {
    ask.signal?.throwIfAborted();
    const attempt = new AbortController();
    const { signal } = attempt;
    const unlink = link(ask.signal, attempt);
    const limitMs = this.#timeoutMs + (ask.extraMs ?? 0);
    const expire = (): void => attempt.abort(this.lost(new Error(`none came in ${limitMs} ms`)));
    const cancelTimer = limitMs <= TIMER_MS_MAX ? clientHost.timer(limitMs, expire) : undefined;
    const explain = (error: unknown): unknown => signal.aborted ? signal.reason : this.lost(error);
    try {
      const request = this.#request(ask, attempt);
      let response: Response;
      try {
        // Called bare, since a browser's own fetch refuses any other `this`.
        const send = this.#fetch;
        response = await until(signal, send(request));
      } catch (error) {
        unlink();
        throw explain(error);
      }
      const chunks = chunksOf(response.body, explain, signal, unlink);
      if (!response.ok) throw this.#refusal(response, await readText(chunks));
      return await read(chunks);
    } catch (error) {
      // The server may refuse long before it has read the body.
      if (typeof ask.body === "function") attempt.abort(error);
      throw error;
    } finally {
      cancelTimer?.();
    }
  }

  #request({ method, path, query = {}, headers, body, callId }: Ask, attempt: AbortController): Request {
    const pairs = Object.entries(query).flatMap(([name, value]) => value === undefined ? [] : [[name, String(value)]]);
    const type = body === undefined ? undefined : { "content-type": MEDIA_TYPES.json };
    const accept = callId && { accept: `${headers?.accept ?? MEDIA_TYPES.json}; call=${callId}` };
    return new Request(`${this.#base}${path}${pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : ""}`, {
      method,
      headers: { ...type, ...headers, ...accept, ...this.#headers },
      body: typeof body === "function" ? upload(body(), attempt) : body,
      duplex: "half",
      redirect: this.#redirect,
      window: null,
      signal: attempt.signal,
    } as RequestInit);
  }

  #refusal({ status, headers }: Response, text: string): FreshetError {
    let error: FreshetError;
    const told = wireErrorIn(text);
    if (told !== undefined) error = fromWireError(told);
    else if (status >= 500) error = this.lost(new Error(`a proxy answered ${status}`));
    else if (status < 400) error = this.lost(new Error(`it answered ${status}, and redirects are not followed`));
    else {
      const message = `Cannot use ${this.#base}: it answered ${status}, and not as Freshet does. Check the URL.`;
      error = new FreshetError(CODE_OF_FOREIGN_STATUS[status] ?? "invalid", message, { status });
    }
    const seconds = Number(headers.get("retry-after"));
    if (status === 429 && seconds > 0) error.details.retryAfterMs = Math.min(seconds * 1000, RETRY_AFTER_MS_MAX);
    return error;
  }
}

function wireErrorIn(text: string): WireError | undefined {
  try {
    const { error } = JSON.parse(text);
    return typeof error.code === "string" && typeof error.details === "object" ? error : undefined;
  } catch {
    return undefined;
  }
}

/** A failure of the caller's own source ends the attempt with that failure, and is not taken for the network's. */
function upload(chunks: AsyncIterator<Uint8Array | string>, attempt: AbortController): ReadableStream<Uint8Array> {
  const close = (): void => void chunks.return?.().catch(() => {});
  attempt.signal.addEventListener("abort", close);
  return streamOf({
    async next(): Promise<IteratorResult<Uint8Array | string>> {
      try {
        const result = await chunks.next();
        // An aborted upload must break, never end as if it were whole.
        attempt.signal.throwIfAborted();
        return result;
      } catch (error) {
        attempt.abort(error);
        throw error;
      }
    },
  }, close);
}
