// A real Deno KV behind a wrapper that records, holds or fails calls.
import { TableKeys } from "../../storage/kv/keys.ts";

export type Kind = Parameters<TableKeys["all"]>[0];

export interface KvCall {
  readonly type: "getMany" | "list" | "commit";
  /** The keys read, a list's start, or the keys set and deleted. */
  readonly keys: readonly Deno.KvKey[];
  /** One more than the longest chain of calls that had ended when it began. */
  readonly wave: number;
  /** Of the values read. */
  bytes: number;
}

type Match = (call: KvCall) => boolean;
type Rule = { match: Match; act(send: () => Promise<unknown>): Promise<unknown> };

export function isKind(key: Deno.KvKey, kind: Kind): boolean {
  return key[2] === new TableKeys("").all(kind)[2] && key[1] !== "table";
}

export function reads(kind: Kind): Match {
  return ({ type, keys }) => type !== "commit" && keys.some((key) => isKind(key, kind));
}

export function writes(kind: Kind): Match {
  return ({ type, keys }) => type === "commit" && keys.some((key) => isKind(key, kind));
}

/** How many round trips in sequence the calls took. */
export function waves(calls: readonly KvCall[]): number {
  return new Set(calls.map(({ wave }) => wave)).size;
}

export class Tap {
  /** What to open the engine on. It has no `get`, so a single read anywhere fails its test. */
  readonly kv: Deno.Kv;
  #calls: KvCall[] | undefined;
  #wave = 0;
  readonly #rules = new Set<Rule>();

  constructor(real: Deno.Kv) {
    const call = <T>(type: KvCall["type"], keys: Deno.KvKey[], send: () => Promise<T>) => this.#call(type, keys, send);
    this.kv = {
      commitVersionstamp: () => real.commitVersionstamp(),
      getMany: (keys: Deno.KvKey[]) => call("getMany", keys, () => real.getMany(keys)),
      async *list(span: { start: Deno.KvKey; end: Deno.KvKey }, options: Deno.KvListOptions) {
        yield* await call("list", [span.start], () => Array.fromAsync(real.list(span, options)));
      },
      atomic() {
        const atomic = real.atomic();
        const keys: Deno.KvKey[] = [];
        return {
          check: (check: Deno.AtomicCheck) => atomic.check(check),
          set: (key: Deno.KvKey, value: unknown) => keys.push(key) && atomic.set(key, value),
          delete: (key: Deno.KvKey) => keys.push(key) && atomic.delete(key),
          commit: () => call("commit", keys, () => atomic.commit()),
        };
      },
    } as unknown as Deno.Kv;
  }

  /** The calls made while `action` ran. */
  async during(action: () => unknown): Promise<KvCall[]> {
    const calls = this.#calls = [];
    try {
      await action();
    } finally {
      this.#calls = undefined;
    }
    return calls;
  }

  /** Keeps the next matching call from KV until `release`, or "after" KV has done it, keeps its reply. */
  hold(match: Match, when: "before" | "after" = "before"): { reached: Promise<void>; release(): void } {
    const [reached, released] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
    const act: Rule["act"] = async (send) => {
      const reply = when === "after" ? await send() : undefined;
      reached.resolve();
      await released.promise;
      return reply ?? send();
    };
    this.#rules.add({ match, act });
    return { reached: reached.promise, release: released.resolve };
  }

  /** Fails the next matching call, "before" it reaches KV or "after" KV has done it. */
  fail(match: Match, when: "before" | "after" = "before"): void {
    const act: Rule["act"] = async (send) => {
      if (when === "after") await send();
      throw new Error("the connection was cut");
    };
    this.#rules.add({ match, act });
  }

  async #call<T>(type: KvCall["type"], keys: Deno.KvKey[], send: () => Promise<T>): Promise<T> {
    const call: KvCall = { type, keys, wave: this.#wave + 1, bytes: 0 };
    this.#calls?.push(call);
    const rule = [...this.#rules].find(({ match }) => match(call));
    if (rule) this.#rules.delete(rule);
    const result = await (rule ? rule.act(send) : send());
    if (Array.isArray(result)) { for (const { value } of result) call.bytes += value?.length ?? 0; }
    this.#wave = Math.max(this.#wave, call.wave);
    return result as T;
  }
}
