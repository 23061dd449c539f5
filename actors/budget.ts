// How long upkeep may go on starting work.
import { invalid } from "../storage/errors.ts";
import type { Host } from "../storage/host.ts";
import { show } from "../storage/schema/untrusted.ts";

export class Budget {
  readonly #until: number;

  constructor(private readonly host: Host, ms: number = Infinity, private readonly signal?: AbortSignal) {
    if (typeof ms !== "number" || !(ms >= 0)) throw invalid(`Cannot maintain for ${show(ms)} ms: use 0 or more.`);
    this.#until = host.now() + ms;
  }

  /** Each kind of work does one step before it asks, so that even a budget of 0 gets somewhere. */
  get spent(): boolean {
    return this.signal?.aborted === true || this.host.now() >= this.#until;
  }

  /** For a step that cannot be left halfway and taken up again. It goes on past its time, but not past its signal. */
  get isAborted(): boolean {
    return this.signal?.aborted === true;
  }

  /** One of so many even parts of the time that is left, from now on. */
  share(parts: number): Budget {
    return new Budget(this.host, Math.max(0, this.#until - this.host.now()) / parts, this.signal);
  }
}
