// What comes from outside: the environment, and time and randomness, so that one seed replays a whole simulation.

export interface Host {
  /** Milliseconds since 1970. It may be wrong, and may jump. */
  now(): number;
  /** From 0 up to, but not including, 1, with at least 32 random bits. */
  random(): number;
  /** Calls back after `ms`, and returns a function that cancels. A `background` timer does not hold the process. */
  timer(ms: number, callback: () => void, background?: boolean): () => void;
}

/** How far instances' clocks are expected to differ at most. */
const CLOCK_SKEW_MS_MAX = 15 * 60_000;

/** Whether a stored time is so far ahead of this clock that one of the two is wrong, and nothing should wait for it. */
export function isFarAhead(host: Host, time: number): boolean {
  return time > host.now() + CLOCK_SKEW_MS_MAX;
}

/** Whether a time that this clock gave is less than `ms` ago. After the clock was set back past it, it is not. */
export function isWithin(host: Host, ms: number, time: number): boolean {
  const age = host.now() - time;
  return age >= 0 && age < ms;
}

const randomWords = new Uint32Array(256);
let randomWordsLeft = 0;

export const systemHost: Host = {
  now: () => Date.now(),
  random(): number {
    if (randomWordsLeft === 0) randomWordsLeft = crypto.getRandomValues(randomWords).length;
    return randomWords[--randomWordsLeft] / 2 ** 32;
  },
  timer(ms: number, callback: () => void, background = false): () => void {
    // A timeout takes a millisecond or two however short it is.
    if (ms === 0 && !background) {
      const immediate = setImmediate(callback);
      return () => clearImmediate(immediate);
    }
    // Past 2^31 ms a timer would fire at once.
    const timer = setTimeout(callback, Math.min(ms, 2 ** 31 - 1));
    // Newer Deno gives an object here, and does nothing if that is first made a number.
    if (background) Deno.unrefTimer(timer);
    return () => clearTimeout(timer);
  },
};

/** Resolves after `ms`, or as soon as `signal` aborts. */
export function sleep(host: Host, ms: number, signal?: AbortSignal): Promise<void> {
  if (signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const wake = (): void => {
      cancel();
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const cancel = host.timer(ms, wake);
    signal?.addEventListener("abort", wake);
  });
}

/** Sleeps for a random time whose bound doubles with each `attempt`, from 0. */
export function backOff(host: Host, attempt: number, msMax = 100): Promise<void> {
  return sleep(host, host.random() * Math.min(msMax, 2 ** (attempt + 1)));
}

/** A script may have no right to read the environment, and must not be prompted for one. */
export function environment(variable: string): string | undefined {
  const isAllowed = Deno.permissions.querySync({ name: "env", variable }).state === "granted";
  return isAllowed ? Deno.env.get(variable) : undefined;
}

const ID_ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_";
const ID_LENGTH = 12;

/** 72 random bits as URL-safe text. */
export function randomId(host: Host): string {
  const letters: number[] = [];
  while (letters.length < ID_LENGTH) {
    const bits = host.random() * 2 ** 24;
    for (let shift = 0; shift < 24; shift += 6) letters.push(ID_ALPHABET.charCodeAt((bits >> shift) & 63));
  }
  return String.fromCharCode(...letters);
}
