// The console's calls to the HTTP API. Paths are relative, so the handler may be mounted under a prefix.

/** @typedef {import("../../../actors/api/types.ts").Description} Description */
/** @typedef {import("../../../actors/api/types.ts").Stats} Stats */
/** @typedef {import("../../../actors/api/types.ts").Lag} Lag */
/** @typedef {import("../../../actors/api/types.ts").Change} Change */
/** @typedef {Record<string, unknown>} Row */

const TOKEN_ITEM = "freshet.token";
const TIMEOUT_MS = 10_000;
const PROBE_TIMEOUT_MS = 5000;
const RETRY_MS = 2000;

/** The timeout of a call that may read a whole table. */
export const SLOW_MS = 60_000;

/** Where the handler is mounted, with a final slash. The page's own address may lack that. */
export const ROOT = new URL("..", import.meta.url);

/** The token lasts as long as the tab, and is never put in a URL. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_ITEM),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_ITEM, value),
  forget: () => sessionStorage.removeItem(TOKEN_ITEM),
};

/** Whether the last probe failed. */
let isAway = false;

export class ApiError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * Whether the server is away. The frame says so, once, and views keep what they have drawn.
 * @param {unknown} error
 */
export function isOutage(error) {
  return hasCode(error, "unreachable") || (isAway && hasCode(error, "timeout", "unavailable"));
}

/**
 * @param {unknown} error
 * @param {...string} codes
 */
export function hasCode(error, ...codes) {
  return error instanceof ApiError && codes.includes(error.code);
}

/**
 * Lists the tables. That is little work, so a server that does not do it soon is taken to be away.
 * @param {AbortSignal} signal
 */
export async function probe(signal) {
  try {
    /** @type {{ tables: string[] }} */
    const { tables } = await get([], {}, signal, PROBE_TIMEOUT_MS);
    isAway = false;
    return tables;
  } catch (error) {
    isAway = !signal.aborted;
    throw error;
  }
}

/**
 * Only the admin may list tokens. Whoever needs no token is the admin too.
 * @param {AbortSignal} signal
 */
export async function isAdmin(signal) {
  try {
    if (token.get()) await send(new URL("v1/tokens", ROOT), undefined, signal, TIMEOUT_MS);
    return true;
  } catch (error) {
    if (hasCode(error, "forbidden")) return false;
    throw error;
  }
}

/**
 * Reads `v1/tables` followed by `path`.
 * @template T
 * @param {string[]} path
 * @param {Record<string, string | undefined>} query
 * @param {AbortSignal} signal
 * @returns {Promise<T>}
 */
export function get(path, query, signal, timeoutMs = TIMEOUT_MS) {
  return send(urlOf(path, query), undefined, signal, timeoutMs);
}

/**
 * A read whose request is a JSON body, such as a scan or an aggregate.
 * @template T
 * @param {string[]} path
 * @param {unknown} body
 * @param {AbortSignal} signal
 * @param {Record<string, string | undefined>} query
 * @returns {Promise<T>}
 */
export function post(path, body, signal, timeoutMs = TIMEOUT_MS, query = {}) {
  return send(urlOf(path, query), JSON.stringify(body), signal, timeoutMs);
}

/**
 * @param {string[]} path
 * @param {Record<string, string | undefined>} query
 */
function urlOf(path, query) {
  const url = new URL(["v1/tables", ...path.map(encodeURIComponent)].join("/"), ROOT);
  for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, value);
  return url;
}

/**
 * @param {URL} url
 * @param {string | undefined} body
 * @param {AbortSignal} signal
 * @param {number} timeoutMs It covers the reply's body too.
 */
async function send(url, body, signal, timeoutMs) {
  const headers = new Headers({ accept: "application/json" });
  if (body !== undefined) headers.set("content-type", "application/json");
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const timeout = AbortSignal.timeout(timeoutMs);
  const method = body === undefined ? "GET" : "POST";
  // With the cache on, a browser holds a request back while another for the same URL is unanswered.
  const request = fetch(url, { method, headers, body, cache: "no-store", signal: AbortSignal.any([signal, timeout]) });
  const response = await request.catch(() => null);
  const reply = await response?.json().catch(() => null);
  signal.throwIfAborted();
  if (response?.ok && reply) return reply;
  if (reply?.error?.code) throw new ApiError(reply.error.code, reply.error.message);
  if (timeout.aborted) throw new ApiError("timeout", `The server did not answer within ${timeoutMs / 1000} s.`);
  throw new ApiError("unreachable", "Cannot reach the server.");
}

/**
 * Makes a call, and makes it again for as long as the server is away or asks for that.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} call
 * @param {(error: Error) => void} [onRetry]
 */
export async function untilAnswered(signal, call, onRetry) {
  while (true) {
    try {
      return await call();
    } catch (error) {
      if (!isOutage(error) && !hasCode(error, "unavailable", "overloaded")) throw error;
      onRetry?.(/** @type {Error} */ (error));
    }
    do await pause(RETRY_MS); while (document.hidden && !signal.aborted);
    signal.throwIfAborted();
  }
}

/** @param {number} ms */
function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Runs `step` again and again while the page is visible, until `signal` aborts. It pauses for `pauseMs`, or for what
 * `step` returns.
 * @param {AbortSignal} signal
 * @param {number} pauseMs
 * @param {() => Promise<number | void>} step
 * @param {(error: unknown) => void} onError
 */
export async function repeat(signal, pauseMs, step, onError) {
  for (let first = true; !signal.aborted; first = false) {
    let ms = pauseMs;
    try {
      if (first || !document.hidden) ms = await step() ?? pauseMs;
    } catch (error) {
      if (!signal.aborted) onError(error);
      ms = Math.max(pauseMs, RETRY_MS);
    }
    await pause(ms);
  }
}
