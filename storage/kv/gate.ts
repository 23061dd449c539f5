// Bounds the KV calls in flight. The others wait, and tables take turns to send them.
import { FairQueue } from "./fair_queue.ts";
import type { Key } from "./keys.ts";

/** A way to KV for one kind of call. */
export interface Channel {
  /** Runs `send`, now or later. `key` is any key of the call, and says which table it is for. */
  call<T>(key: Key | undefined, send: () => Promise<T>): Promise<T>;
}

interface WaitingCall {
  start(): void;
  reject(error: Error): void;
}

/** The key of a table's `current` record has its name, and its other keys have its space. */
function tableOf(key: Key = []): string {
  return String(key[1] === "table" ? key[2] : key[1]);
}

export class Gate implements Channel {
  readonly #waiting = new FairQueue<WaitingCall>();
  #inFlight = 0;

  /** `limit` gives the most calls that may be in flight now: at least 1. */
  constructor(private readonly limit: () => number) {}

  call<T>(key: Key | undefined, send: () => Promise<T>): Promise<T> {
    if (this.#waiting.empty && this.#inFlight < this.limit()) return this.#start(send);
    return new Promise((resolve, reject) => {
      const start = (): void => resolve(Promise.try(() => this.#start(send)));
      this.#waiting.push(tableOf(key), { start, reject });
    });
  }

  /** Fails the calls that have not been sent. */
  rejectWaiting(error: Error): void {
    while (!this.#waiting.empty) this.#waiting.shift().reject(error);
  }

  #start<T>(send: () => Promise<T>): Promise<T> {
    const reply = send();
    this.#inFlight++;
    reply.then(this.#finish, this.#finish);
    return reply;
  }

  readonly #finish = (): void => {
    this.#inFlight--;
    while (!this.#waiting.empty && this.#inFlight < this.limit()) this.#waiting.shift().start();
  };
}
