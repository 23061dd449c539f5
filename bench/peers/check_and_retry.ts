// Conditions on plain Deno KV, as its manual has them: read, decide, commit with a check of each key that was read, and
// start again if a check fails. It keeps no changelog.
import { setTimeout as sleep } from "node:timers/promises";
import { inParallel } from "../harness/suite.ts";
import { type Account, ACCOUNT_TABLES, OPENING_ACCOUNTS, type Transfer } from "../harness/transfers.ts";

/** What a caller does after a failed check. */
export type Retry = "at once" | "backing off";

/** A pause is random up to a bound, which doubles with each failure. Long pauses leave the key to one caller at a time. */
const PAUSE_MS_FIRST = 16;
const PAUSE_MS_MAX = 256;
/** As long as Freshet keeps an idempotency key. */
const KEY_LIFE_MS = 86_400_000;

export class CheckAndRetry {
  /** Commits whose checks failed. */
  conflicts = 0;

  constructor(private readonly kv: Deno.Kv, private readonly retry: Retry) {}

  /** Counts a call, unless the tenant has had `limit` of them. */
  async admit(tenant: string, limit: number): Promise<boolean> {
    for (let failures = 0;; failures++) {
      const quota = await this.kv.get<number>(["quotas", tenant]);
      const used = quota.value ?? 0;
      if (used >= limit) return false;
      const { ok } = await this.kv.atomic().check(quota).set(quota.key, used + 1).commit();
      if (ok) return true;
      await this.#afterConflict(failures);
    }
  }

  async used(tenant: string): Promise<number | null> {
    return (await this.kv.get<number>(["quotas", tenant])).value;
  }

  async openAccounts(): Promise<void> {
    for (const table of ACCOUNT_TABLES) {
      const atomic = this.kv.atomic();
      for (const { id, balance } of OPENING_ACCOUNTS) atomic.set([table, id], balance);
      await atomic.commit();
    }
  }

  /** Returns false if the balance is too low. An idempotency key is a third key, read and checked with the accounts. */
  async transfer({ from, to, amount }: Transfer, idempotencyKey?: string): Promise<boolean> {
    const keys: Deno.KvKey[] = [[from.table, from.id], [to.table, to.id]];
    if (idempotencyKey !== undefined) keys.push(["made", idempotencyKey]);
    for (let failures = 0;; failures++) {
      const entries = await this.kv.getMany<number[]>(keys);
      const [payer, payee, made] = entries;
      if (made?.versionstamp) return true;
      if (payer.value! < amount) return false;
      const atomic = this.kv.atomic().check(...entries);
      atomic.set(payer.key, payer.value! - amount).set(payee.key, payee.value! + amount);
      if (made) atomic.set(made.key, 1, { expireIn: KEY_LIFE_MS });
      if ((await atomic.commit()).ok) return true;
      await this.#afterConflict(failures);
    }
  }

  async *accounts(table: string): AsyncGenerator<Account> {
    for await (const { key, value } of this.kv.list<number>({ prefix: [table] })) {
      yield { id: Number(key[1]), balance: value };
    }
  }

  async #afterConflict(failuresBefore: number): Promise<void> {
    this.conflicts++;
    if (this.retry === "at once") return;
    await sleep(Math.random() * Math.min(PAUSE_MS_MAX, PAUSE_MS_FIRST * 2 ** failuresBefore));
  }
}

/**
 * Makes `count` calls, as `inParallel` does, and gives their rate until the first caller runs out of work. So the time
 * that the last few spend backing off, with KV idle, does not count against it.
 */
export async function rateWhileBusy(
  callers: number,
  count: number,
  call: (index: number) => Promise<unknown>,
): Promise<number> {
  const start = performance.now();
  let [started, finished] = [0, 0];
  let rate: number | undefined;
  await inParallel(callers, count, async (index) => {
    started++;
    await call(index);
    finished++;
    if (started === count) rate ??= finished * 1000 / (performance.now() - start);
  });
  return rate!;
}

/** The form that was faster, of those that ran. */
export function fasterRetry(atOnceRate: number, backingOffRate: number): [Retry, number] {
  const isBackingOffFaster = backingOffRate > atOnceRate || Number.isNaN(atOnceRate);
  return isBackingOffFaster ? ["backing off", backingOffRate] : ["at once", atOnceRate];
}
