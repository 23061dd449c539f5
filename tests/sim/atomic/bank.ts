// The tables of the atomic workload, and the writes that its clients make: transfers between accounts in two tables,
// and a rota whose rules span rows, so that write skew would break them.
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import type { Step } from "../../model/conditions.ts";
import type { Row } from "../../model/rules.ts";
import { KEY_COLUMNS, PARTITIONINGS, REGIONS } from "../../model/shapes.ts";
import type { Setup } from "../cluster.ts";
import { firstIndexes, type IndexChoices } from "../indexes.ts";
import type { Random } from "../random.ts";
import { noise } from "../workload.ts";

export const ACCOUNT_TABLES = ["checking", "savings"];
export const KEYED_TABLES = [...ACCOUNT_TABLES, "rota"];

const ACCOUNTS = REGIONS.flatMap((region) => [0, 1, 4, 5].map((id) => ({ region, id })));
/** The rota starts with the first ward only, so the partitions of the others are made in mid-run, or never. */
const WARDS = [..."abcdefghij"];
const DOCTORS = WARDS.flatMap((region) => [0, 1].map((id) => ({ region, id })));
/** The sum of two is past int64. */
const HUGE = 2n ** 62n;

export const keysOf = (table: string): Row[] => table === "rota" ? DOCTORS : ACCOUNTS;

export function indexChoicesOf(table: string): IndexChoices {
  return table === "rota" ? [["onCall", "id"], ["tag"], ["pad"]] : [["balance"], ["n", "balance"], ["tag"]];
}

function definitionsFor(random: Random, { indexed, views }: Setup): Record<string, TableDefinition> {
  const { choose } = random;
  const columns = { ...KEY_COLUMNS, tag: "string" };
  const keyed = (name: string): TableDefinition => ({
    name,
    columns,
    primaryKey: ["region", "id"],
    retention: "forever",
    changelog: indexed || views ? "full" : choose(["full", "wal"]),
    ...indexed && firstIndexes(random, indexChoicesOf(name)),
    ...choose([
      { buckets: 1 },
      { buckets: 3 },
      { buckets: 8 },
      { buckets: 8 },
      { buckets: 8 },
      { buckets: "postpone" } as const,
    ]),
  });
  const accounts = (name: string): TableDefinition => ({
    ...keyed(name),
    columns: { ...columns, balance: "int32?", n: "int64?" },
    merge: { engine: "aggregate", functions: { balance: "sum", n: "sum" } },
    partitionBy: choose(PARTITIONINGS),
  });
  return {
    checking: accounts("checking"),
    savings: accounts("savings"),
    rota: { ...keyed("rota"), columns: { ...columns, onCall: "boolean?", pad: "string?" }, partitionBy: ["region"] },
    log: {
      name: "log",
      columns: { ...columns, pad: "string?" },
      retention: "forever",
      partitionBy: choose(PARTITIONINGS),
      buckets: choose([1, 3]),
      ...choose([{}, { bucketKey: ["id"] }, { assigner: "round_robin" } as const]),
    },
  };
}

export class Bank {
  readonly definitions: Record<string, TableDefinition>;
  /** The accounts that most calls use. The fewer they are, the more calls meet. */
  readonly #busy: Row[];
  /** Whether some commits are too large for one KV commit. */
  readonly #large: boolean;
  #tags = 0;

  constructor(
    private readonly random: Random,
    setup: Setup,
    private readonly spareColumns: (table: string) => readonly string[],
  ) {
    this.definitions = definitionsFor(random, setup);
    this.#busy = this.#some(ACCOUNTS, random.choose([2, 4, 12]));
    this.#large = random.chance(0.1);
  }

  opening(): Step[] {
    return [
      ...ACCOUNT_TABLES.map((table) => this.#step(table, "insert", this.#some(ACCOUNTS, 11), { balance: 100 })),
      this.#step("rota", "insert", DOCTORS.slice(0, 2), { onCall: true }),
    ];
  }

  /** The steps of an atomic commit. */
  commit(): Step[] {
    const kinds = [
      [4, () => this.#transfer(1)],
      [5, () => this.#transfer(this.random.choose([4, 8, 12]))],
      [2, () => this.#withdrawal(this.random.choose([1, 1, 5]))],
      [2, () => this.#leave()],
      [3, () => this.#claim()],
      [1, () => this.#inspection()],
      [2, () => this.#anySteps()],
      [this.#large ? 4 : 0, () => this.#largeCommit()],
    ] as const;
    return this.random.choose(kinds.flatMap(([weight, kind]) => new Array(weight).fill(kind)))();
  }

  /** One that most likely takes a hold, or rests on a partition that does not exist. */
  fragileCommit(): Step[] {
    return this.random.choose([() => this.#transfer(12), () => this.#withdrawal(12), () => this.#claim()])();
  }

  /** One that is always made. */
  bonus(): Step[] {
    return ACCOUNT_TABLES.map((table) => this.#step(table, "upsert", this.#accounts(1), { balance: 30 }));
  }

  /** A plain write, with or without a condition, or a step that does the same. */
  write(): Step {
    const { random, random: { choose } } = this;
    const count = choose([1, 1, 2, 4]);
    const keys = (from: Row[]) => Array.from({ length: count }, () => choose(from));
    const [table, accounts, doctors] = [choose(ACCOUNT_TABLES), keys(this.#busy), keys(DOCTORS.slice(0, 6))];
    const amount = random.int(1, 80);
    return choose([
      () => this.#step(table, "upsert", accounts, { balance: amount }),
      () => this.#step(table, "upsert", accounts, { balance: amount }, { balance: { lt: 120 } }),
      () => this.#step(table, "patch", accounts, { balance: -amount }, { balance: { gte: amount } }),
      () => this.#step(table, "delete", accounts, {}, { balance: { lt: amount } }),
      () => this.#step("rota", choose(["upsert", "insert"]), doctors, { onCall: true }),
      () => this.#step("rota", "patch", doctors, { onCall: true }, choose([{}, { onCall: false }])),
      () => this.#step("rota", "delete", doctors, {}, choose([undefined, { onCall: false }])),
      () => this.#entries(count),
    ])();
  }

  /** A write to keys of the commit, and to ones that it only reads if there are any. */
  rivalOf(steps: readonly Step[]): Step {
    const keyed = steps.filter(({ op }) => op !== "append");
    const checks = keyed.filter(({ op }) => op === "check");
    if (keyed.length === 0) return this.write();
    const { table, rows } = this.random.choose(checks.length > 0 ? checks : [...keyed, keyed.at(-1)!]);
    const keys = this.#some(rows, Math.min(this.random.choose([1, 1, 1, 4]), rows.length)).map(({ region, id }) => ({
      region,
      id,
    }));
    return this.#step(
      table,
      "upsert",
      keys,
      table === "rota" ? { onCall: false } : { balance: checks.length > 0 ? -70 : 40 },
    );
  }

  #some(keys: readonly Row[], count: number): Row[] {
    const left = [...keys];
    return Array.from({ length: count }, () => left.splice(this.random.int(0, left.length - 1), 1)[0]);
  }

  #accounts(count: number): Row[] {
    return this.#some(count <= this.#busy.length ? this.#busy : ACCOUNTS, count);
  }

  /** Every row that is written has a tag of its own. */
  #step(table: string, op: Step["op"], keys: readonly Row[], values: Row, where?: Row): Step {
    const { random } = this;
    const spare = this.spareColumns(table);
    const rows = keys.map((key) => {
      if (op === "delete") return key;
      const tag = `t${this.#tags++}`;
      return { ...key, ...values, tag, ...spare.length > 0 && random.chance(0.1) && { [random.choose(spare)]: tag } };
    });
    return {
      table,
      op,
      rows,
      ...where && { if: where },
      ...op !== "append" && random.chance(0.4) && { returning: true },
    };
  }

  #check(table: string, rows: readonly Row[], where: Row | null): Step {
    return { table, op: "check", rows, if: where };
  }

  #entries(count: number, values: Row = {}): Step {
    return this.#step("log", "append", this.#some(ACCOUNTS, count), values);
  }

  /** From `count` accounts of one table to as many of the other. */
  #transfer(count: number): Step[] {
    const { random } = this;
    const [from, to] = this.#some(ACCOUNT_TABLES, 2);
    const amount = random.int(1, count > 1 ? 8 : 90);
    // One missing account would refuse nearly every wide transfer, so most of those open it, with an overdraft.
    const debit = count > 1 && random.chance(0.8) ? "upsert" : "patch";
    const steps = [
      this.#step(from, debit, this.#accounts(count), { balance: -amount }, {
        balance: { gte: debit === "patch" ? amount : -50 },
      }),
      this.#step(to, "upsert", this.#accounts(count), { balance: amount }),
      ...random.chance(0.6) ? [this.#entries(random.int(1, 3))] : [],
    ];
    return this.#some(steps, steps.length);
  }

  /** Money may leave an account while its owner's other account, which is only read, has enough. */
  #withdrawal(count: number): Step[] {
    const [from, other] = this.#some(ACCOUNT_TABLES, 2);
    const accounts = this.#accounts(count);
    return [
      this.#check(other, accounts.slice(0, 5), { balance: { gte: this.random.choose([0, 40]) } }),
      this.#step(from, "upsert", accounts, { balance: -this.random.int(1, count > 1 ? 8 : 60) }),
    ];
  }

  /** A doctor may go off call while the other is on. */
  #leave(): Step[] {
    const [own, other] = this.#some(DOCTORS.slice(0, 2), 2);
    return [this.#check("rota", [other], { onCall: true }), this.#step("rota", "upsert", [own], { onCall: false })];
  }

  /** A doctor joins a ward while being in none of some others, whose partitions may not exist. */
  #claim(): Step[] {
    const { random } = this;
    const id = random.int(0, 1);
    const [own, ...others] = this.#some(WARDS.slice(1), random.int(2, 3)).map((region) => ({ region, id }));
    return [
      this.#check("rota", others, null),
      random.chance(0.6) ? this.#step("rota", "insert", [own], { onCall: false }) : this.#entries(1),
      ...random.chance(0.4) ? this.#transfer(8) : [],
    ];
  }

  /** Only checks. */
  #inspection(): Step[] {
    const where = { balance: { gte: this.random.choose([-50, 50, 95]) } };
    return ACCOUNT_TABLES.map((table) => this.#check(table, this.#accounts(this.random.choose([1, 2, 7])), where));
  }

  /** Steps that see each other's rows. The last may overflow a sum, after the others have been applied. */
  #anySteps(): Step[] {
    const { random } = this;
    const steps = Array.from({ length: random.int(1, 3) }, () => this.write());
    return random.chance(0.5) ? steps : [...steps, this.#step("checking", "upsert", [this.#busy[0]], { n: HUGE })];
  }

  #largeCommit(): Step[] {
    const pad = () => ({ pad: noise(this.random.int(100_000, 700_000)) });
    // A hold's last commit checks the first tables. The stages of later ones have to be taken before it.
    return [
      ...this.random.chance(0.3) ? this.bonus() : this.#transfer(12),
      this.#entries(this.random.int(1, 2), pad()),
      { ...this.#step("rota", "upsert", [DOCTORS.at(-1)!], pad()), returning: undefined },
    ];
  }
}
