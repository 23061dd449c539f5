// Deno KV as a careful user writes it by hand: a key a row, atomics as full as they can be, parallel `getMany`.
import { check, type Figures, secondsOf, type TrialInput } from "../harness/suite.ts";
import { type Event, inCalls, Tally, type Upserted } from "../harness/workload.ts";

const MUTATIONS_MAX = 1000;
const GET_MANY_KEYS_MAX = 10;
const LIST_BATCH_MAX = 1000;
const VALUE_BYTES_MAX = 65_536;

interface ChangeRecord {
  before: Event | null;
  after: Event;
}

/** It assumes that it is the only writer, so its commits carry no checks and its offsets live in memory. */
export class PlainKv {
  #nextOffset = 0;

  constructor(readonly kv: Deno.Kv) {}

  static async open(folder: string): Promise<PlainKv> {
    return new PlainKv(await Deno.openKv(`${folder}/plain.db`));
  }

  [Symbol.dispose](): void {
    this.kv.close();
  }

  appendOne(row: Event): Promise<unknown> {
    return this.kv.set(["log", this.#nextOffset++], row);
  }

  append(rows: readonly Event[]): Promise<void> {
    return this.#setAll(rows.map((row) => [["log", this.#nextOffset++], row]));
  }

  /** Stores rows by id with no changelog, in key order, which is KV's fastest. */
  fill(rows: readonly Event[]): Promise<void> {
    return this.#setAll(rows.toSorted((a, b) => a.id < b.id ? -1 : 1).map((row) => [["rows", row.id], row]));
  }

  /** A row and its change are neighbours among the sets, and so land in one commit. */
  async upsert(rows: readonly Event[]): Promise<void> {
    const stored = await this.getMany(rows.map((row) => row.id));
    const written = new Map<string, Event>();
    const sets: [Deno.KvKey, unknown][] = [];
    rows.forEach((row, index) => {
      const change: ChangeRecord = { before: written.get(row.id) ?? stored[index], after: row };
      written.set(row.id, row);
      sets.push([["rows", row.id], row], [["changes", this.#nextOffset++], change]);
    });
    await this.#setAll(sets);
  }

  async get(id: string): Promise<Event | null> {
    return (await this.kv.get<Event>(["rows", id])).value;
  }

  async getMany(ids: readonly string[]): Promise<(Event | null)[]> {
    const groups = inCalls(ids.map((id) => ["rows", id]), GET_MANY_KEYS_MAX);
    const entries = await Promise.all(groups.map((keys) => this.kv.getMany<Event[]>(keys)));
    return entries.flat().map((entry) => entry.value);
  }

  list<T = Event>(prefix: "log" | "rows" | "changes"): Deno.KvListIterator<T> {
    return this.kv.list<T>({ prefix: [prefix] }, { batchSize: LIST_BATCH_MAX });
  }

  async tally(prefix: "log" | "rows"): Promise<Tally> {
    const tally = new Tally();
    for await (const entry of this.list(prefix)) tally.add(entry.value);
    return tally;
  }

  async upserted(): Promise<Upserted> {
    const found = { table: await this.tally("rows"), before: new Tally(), after: new Tally() };
    for await (const { value } of this.list<ChangeRecord>("changes")) {
      found.before.add(value.before);
      found.after.add(value.after);
    }
    return found;
  }

  async #setAll(sets: readonly [Deno.KvKey, unknown][]): Promise<void> {
    await Promise.all(
      inCalls(sets, MUTATIONS_MAX).map(async (share) => {
        const atomic = this.kv.atomic();
        for (const [key, value] of share) atomic.set(key, value);
        check((await atomic.commit()).ok, "KV refused a commit");
      }),
    );
  }
}

/**
 * The limit: the rows a second if storing were all the work. KV is given the bytes that the suite's `freshet-counted`
 * trial wrote, as values of 64 KiB, in one commit a call.
 */
export async function rawBytesTrial({ folder, earlier, scale }: TrialInput): Promise<Figures> {
  const counted = earlier["freshet-counted"];
  if (!counted) return {};
  const calls = Math.ceil(counted.calls * scale / counted.scale);
  const callBytes = Math.round(counted.writtenBytes / counted.calls);
  const noise = crypto.getRandomValues(new Uint8Array(VALUE_BYTES_MAX));
  using kv = await Deno.openKv(`${folder}/raw.db`);
  const seconds = await secondsOf(async () => {
    for (let call = 0; call < calls; call++) {
      const atomic = kv.atomic();
      for (let start = 0; start < callBytes; start += VALUE_BYTES_MAX) {
        atomic.set(["raw", call, start], noise.subarray(0, callBytes - start));
      }
      await atomic.commit();
    }
  });
  let stored = 0;
  for await (const entry of kv.list<Uint8Array>({ prefix: ["raw"] })) stored += entry.value.length;
  check(stored === calls * callBytes, `KV holds ${stored} bytes instead of ${calls * callBytes}`);
  return { rate: counted.rows / counted.calls * calls / seconds };
}
