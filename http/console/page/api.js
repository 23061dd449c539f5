// The console's calls to the HTTP API. Paths are relative, so the handler may be mounted under a prefix.

/** @typedef {import("../../../actors/api/types.ts").Description} Description */
/** @typedef {import("../../../actors/api/types.ts").Stats} Stats */
/** @typedef {import("../../../actors/api/types.ts").Lag} Lag */
/** @typedef {import("../../../actors/api/types.ts").Change} Change */
/** @typedef {Record<string, unknown>} Row */

const TOKEN_ITEM = "freshet.token";

/** Where the handler is mounted, with a final slash. The page's own address may lack that. */
export const ROOT = new URL("..", import.meta.url);

/** The token lasts as long as the tab, and is never put in a URL. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_ITEM),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_ITEM, value),
  forget: () => sessionStorage.removeItem(TOKEN_ITEM),
};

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
 * Reads `v1/tables` followed by `path`.
 * @template T
 * @param {string[]} path
 * @param {Record<string, string | undefined>} query
 * @param {AbortSignal} signal
 * @returns {Promise<T>}
 */
export async function get(path, query, signal) {
  const url = new URL(["v1/tables", ...path.map(encodeURIComponent)].join("/"), ROOT);
  for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, value);
  const headers = new Headers({ accept: "application/json" });
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const response = await fetch(url, { headers, signal }).catch(() => null);
  const body = await response?.json().catch(() => null);
  signal.throwIfAborted();
  if (response?.ok && body) return body;
  if (body?.error) throw new ApiError(body.error.code, body.error.message);
  throw new ApiError("unavailable", "Cannot reach the server.");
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
      ms = Math.max(pauseMs, 2000);
    }
    await new Promise((resolve) => setTimeout(resolve, ms));
  }
}
