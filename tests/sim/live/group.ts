// The workers of a consumer group. They join, leave and are killed; their handler is slow, fails now and then, and always
// fails on one key. When retention or a drop ends the group, they start another.
import type { Change, Database } from "../../../actors/api/types.ts";
import { parseCursor } from "../../../actors/feed/cursor.ts";
import { decodeGroup } from "../../../actors/feed/groups/record.ts";
import { sleep } from "../../../storage/host.ts";
import { isKind } from "../../engine/tap.ts";
import { keyOf, REGIONS, show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import { type Instance, NO_FAULTS } from "../instance.ts";
import { DAY_MS } from "../sent.ts";
import type { Workload } from "../workload.ts";
import { Deliveries } from "./deliveries.ts";
import { FILTER_KINDS, whereFor } from "./filters.ts";
import type { History } from "./history.ts";

const DEAD_LETTERS = "dead";
const KILLS_MAX = 3;

export class Group {
  readonly #options;
  /** Small pages end inside commits and snapshots. */
  readonly #pageLimit: number;
  readonly #poison: string;
  readonly #failChance: number;
  readonly #handlerMsMax: number;
  /** Of each group so far. Its index is in its name. */
  readonly #groups: Deliveries[] = [];
  /** Steps with views or indexes slow and kill instances in any run, and a worker there may lose its lease. */
  #wasDisturbed = false;
  #workers = 0;
  #kills = 0;

  constructor(private readonly workload: Workload, private readonly history: History) {
    const { random, random: { choose }, cluster } = workload;
    this.#options = {
      where: random.chance(0.5) ? undefined : whereFor(workload, choose(FILTER_KINDS)),
      from: choose(["snapshot", "snapshot", "earliest", "latest"]),
      attempts: random.int(1, 3),
      deadLetter: DEAD_LETTERS,
      // Clocks may be ten seconds apart with no fault.
      leaseMs: this.#isFaultless ? 30_000 : choose([2000, 10_000]),
    };
    this.#pageLimit = choose([2, 5, 1000]);
    this.#poison = keyOf({ region: choose(REGIONS), id: choose([0, 1, 4, 5]) });
    this.#failChance = choose([0.02, 0.2]);
    this.#handlerMsMax = choose([5, 100, 1000]);
    this.#startGroup();
    const commit = cluster.data.commit.bind(cluster.data);
    cluster.data.commit = (atomic) => {
      const result = commit(atomic);
      for (const { key, value } of result.ok ? atomic.mutations : []) {
        if (!value || !isKind(key, "group")) continue;
        this.#groups[Number(key.at(-1).slice(1))].noteStored(parseCursor(decodeGroup(value).slots[0].cursor)!);
      }
      return result;
    };
  }

  get #isFaultless(): boolean {
    const { faults, jumpMsMax } = this.workload.cluster.setup;
    return faults === NO_FAULTS && jumpMsMax === 0;
  }

  #startGroup(): void {
    this.#groups.push(new Deliveries(this.workload, this.history, this.#options));
  }

  readonly shift = async (instance: Instance, signal: AbortSignal): Promise<void> => {
    const { workload, workload: { cluster, random } } = this;
    const deliveries = this.#groups.at(-1)!;
    const worker = this.#workers++;
    const group = `g${this.#groups.length - 1}`;
    const options = { ...this.#options, group, concurrency: random.choose([1, 1, 4]), signal };
    const { strikes } = instance;
    const work = async (db: Database): Promise<void> => {
      const table = workload.table(db);
      const readGroup = table.readGroup.bind(table);
      const limited = Object.assign(table, {
        readGroup: (name, request) => readGroup(name, { ...request, limit: this.#pageLimit }),
      });
      await limited.consume(options, (change) => this.#handle(change, deliveries, worker, instance));
      assert.ok(signal.aborted, "a worker ended by itself");
    };
    const hasSnapshot = options.from === "snapshot" && workload.definition.primaryKey !== undefined;
    const mayExpire = workload.trimmed || (cluster.hasty && hasSnapshot);
    const expected = [...workload.excuses, ...mayExpire ? ["cursor_expired"] : []];
    const answer = await cluster.call(`work ${group} w${worker} ${show(this.#options)}`, work, expected, instance);
    this.#wasDisturbed ||= instance.strikes > strikes || (!answer.ok && answer.code === "unknown");
    if (!answer.ok && answer.code !== "unknown" && deliveries === this.#groups.at(-1)) this.#startGroup();
  };

  readonly mayKill = (instance: Instance): void => {
    const { cluster, random } = this.workload;
    if (this.#isFaultless || this.#kills >= KILLS_MAX || !random.chance(0.3)) return;
    this.#kills++;
    cluster.count("group: a worker is killed");
    cluster.log(() => `${instance.name} is killed`);
    instance.kill();
  };

  async #handle(change: Change, deliveries: Deliveries, worker: number, instance: Instance): Promise<void> {
    const { cluster, random } = this.workload;
    const { host } = (await instance.db).engine.context;
    // A dead instance's timers never fire.
    if (instance.dead) await sleep(host, 1);
    const delivery = deliveries.begin(change, worker);
    cluster.log(() => `w${worker} begins ${change.op} ${change.id}`);
    if (random.chance(0.8)) await sleep(host, random.spread(1, this.#handlerMsMax));
    const row = change.after ?? change.before;
    const fails = (row && keyOf(row) === this.#poison) || random.chance(this.#failChance);
    cluster.finish(delivery, fails ? "refused" : "done");
    cluster.log(() => `w${worker} ${fails ? "fails on" : "ends"} ${change.id}`);
    if (fails) throw new Error("no good");
  }

  async #letters() {
    const scan = (db: Database) => Array.fromAsync(db.table(DEAD_LETTERS).scan());
    const answer = await this.workload.cluster.insist("scanDeadLetters", scan, ["not_found"]);
    return answer.ok ? answer.value : [];
  }

  /** What it has yet to do, if anything. */
  async lack(): Promise<string | undefined> {
    const letters = await this.#letters();
    return this.#groups.at(-1)!.lack(letters.filter(({ group }) => group === `g${this.#groups.length - 1}`));
  }

  async audit(): Promise<void> {
    const { cluster } = this.workload;
    const letters = await this.#letters();
    const wasCalm = this.#isFaultless && !this.#wasDisturbed;
    this.#groups.forEach((deliveries, index) => {
      const own = letters.filter(({ group }) => group === `g${index}`);
      deliveries.checkLetters(own, !cluster.jumps.mayHaveExpired(DAY_MS));
      deliveries.checkOrder(own);
      if (wasCalm && index === this.#groups.length - 1) deliveries.checkOnce();
    });
    await cluster.insist("dropDeadLetters", (db) => db.dropTable(DEAD_LETTERS), ["not_found"]);
  }
}
