// The calls that change the table: writes by each version of the program, loads, `deleteWhere` and `erase`.
import { createHash } from "node:crypto";
import type { Database } from "../../../actors/api/types.ts";
import type { Op, Row } from "../../model/rules.ts";
import { keyOf, REGIONS, show } from "../../model/shapes.ts";
import { EPOCH_MS, type Instance } from "../instance.ts";
import type { Random } from "../random.ts";
import { IDS } from "../workload.ts";
import { withRetries } from "../writers.ts";
import { lastRowOf } from "./history.ts";
import type { Ledger, Removal, Write } from "./ledger.ts";
import { LAST_VERSION, type Programs, unknownTo } from "./programs.ts";

export const KEYS: Row[] = REGIONS.flatMap((region) => IDS.map((id) => ({ region, id })));
/** How far after the start of a run a row's time may be. */
export const FUTURE_MS_MAX = 2 * 3_600_000;

const USERS = 4;

/** No two begin alike, so a block of keys cannot shorten one by what it shares with the last. */
function marker(kind: string, number: number): string {
  const hash = createHash("sha256").update(kind + number).digest("hex");
  return `${hash.slice(0, 8)}${kind}${number}.`;
}

export class Writers {
  readonly #random: Random;
  /** Those who write now. Most leave when they are erased. */
  readonly #users = Array.from({ length: USERS }, (_, nth) => marker("user", nth));
  #userCount = USERS;
  #tags = 0;

  constructor(private readonly ledger: Ledger, private readonly programs: Programs) {
    this.#random = ledger.cluster.random;
  }

  /** Many expire while the clients are at work. So does a log's hour before the run. */
  #time(): string | null {
    const random = this.#random;
    const now = this.ledger.cluster.clock.now;
    const soon = () => now + random.spread(10, 30_000) - 2000;
    const ms = random.choose(
      this.ledger.isKeyed
        ? [null, soon(), soon(), now + 600_000, FUTURE_MS_MAX]
        : [null, -1, -1, now, now, FUTURE_MS_MAX],
    );
    return ms === null ? null : timestamp(Math.min(ms, FUTURE_MS_MAX));
  }

  #row(key: Row, version: number): Row {
    const random = this.#random;
    const tag = marker("row", this.#tags++);
    const isWide = version === LAST_VERSION && random.chance(0.5);
    const added = ["a", "b"].filter((name) => !unknownTo(version).includes(name) && random.chance(0.8));
    return {
      ...key,
      tag,
      user: random.choose(this.#users),
      n: isWide ? BigInt(random.int(2 ** 32, 2 ** 40)) : random.int(-5, 1000),
      at: this.#time(),
      ...Object.fromEntries(added.map((name) => [name, tag])),
    };
  }

  #someKeys(): Row[] {
    const keys = Array.from({ length: this.#random.choose([1, 2, 3, 6]) }, () => this.#random.choose(KEYS));
    return [...new Map(keys.map((key) => [keyOf(key), key])).values()];
  }

  #someOp(): Op {
    if (!this.ledger.isKeyed) return "append";
    const patch = this.ledger.definition.merge!.engine === "last_row" ? "patch" : "upsert";
    return this.#random.choose(["upsert", "upsert", "upsert", "upsert", "insert", patch, "delete"]);
  }

  /** `cells` take the place of those that it picks. With an instance, it is sent there, and only once. */
  write(
    { keys = this.#someKeys(), op = this.#someOp(), cells = {}, instance = undefined as Instance | undefined } = {},
  ) {
    const random = this.#random;
    const version = random.int(0, this.programs.released);
    const rows = op === "delete" ? keys : keys.map((key) => ({ ...this.#row(key, version), ...cells }));
    const options = { returning: op !== "append" && random.chance(0.3) ? true : undefined };
    const isAtomic = op !== "insert" && random.chance(0.1);
    return this.#send({ op, rows, kept: unknownTo(version) }, op, instance, async (db, idempotencyKey) => {
      const table = await this.programs.tableOf(db, version);
      if (isAtomic) {
        await db.atomic()[op](table, rows, op === "append" ? undefined : options).commit({ idempotencyKey });
      } else await table[op](rows, { ...options, idempotencyKey });
    });
  }

  load(): Promise<void> {
    const rows = this.#someKeys().map((key) => this.#row(key, 0));
    const mode = this.#random.choose(["append", "append", "overwrite"] as const);
    const write = { op: "upsert", rows, kept: [], overwrites: mode === "overwrite" } as const;
    const load = (db: Database, idempotencyKey?: string) =>
      db.table(this.ledger.definition.name).load(rows, { mode, idempotencyKey });
    return this.#send(write, `load ${mode}`, undefined, load, ["conflict"]);
  }

  async #send(
    draft: Omit<Write, "span" | "tries">,
    what: string,
    instance: Instance | undefined,
    call: (db: Database, idempotencyKey?: string) => Promise<unknown>,
    expected: string[] = [],
  ): Promise<void> {
    const { cluster, writes } = this.ledger;
    const write = { ...draft, span: cluster.begin(), tries: 0 };
    const { span } = write;
    writes.push(write);
    const key = this.#random.chance(0.6) ? `call ${span.start}` : undefined;
    const label = `${what} ${draft.rows.map((row) => row.tag ?? keyOf(row))} ${key ?? ""}`;
    const done = () => span.outcome === "done";
    await withRetries(cluster, { keyed: key !== undefined && !instance, done, quits: 0.1 }, async () => {
      write.tries++;
      const { ok } = await cluster.call(label, (db) => call(db, key), expected, instance);
      if (ok && !done()) cluster.finish(span);
      return ok;
    });
  }

  #someWhere(): Row {
    const random = this.#random;
    const { lives } = this.ledger.history;
    const user = lives.length > 0 ? lastRowOf(random.choose(lives)).user : random.choose(this.#users);
    return random.choose([{ user }, { user }, { user }, { user, id: { lt: 4 } }, { ...random.choose(KEYS) }, {
      n: { lt: 300 },
    }]);
  }

  async remove(kind: Removal["kind"], instance?: Instance, where = this.#someWhere()): Promise<Removal> {
    const { cluster, removals, definition: { name } } = this.ledger;
    const place = this.#users.indexOf(where.user);
    if (kind === "erase" && place >= 0 && this.#random.chance(0.6)) {
      this.#users[place] = marker("user", this.#userCount++);
    }
    const removal: Removal = { kind, span: cluster.begin(), where };
    removals.push(removal);
    const expected = this.ledger.excuses;
    const answer = await cluster.call(
      `${kind} ${show(where)}`,
      (db) => db.table(name)[kind](where),
      expected,
      instance,
    );
    if (answer.ok) {
      cluster.finish(removal.span);
      removal.rows = answer.value.rows ?? answer.value.changed;
    }
    return removal;
  }
}

/** That long after the start of the run. */
export function timestamp(ms: number): string {
  return new Date(EPOCH_MS + Math.floor(ms)).toISOString().replace("Z", "000Z");
}
