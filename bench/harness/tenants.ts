// A table of many tenants' orders, and followers that each want one tenant's.
import { defineTable, type RowOf } from "../../mod.ts";
import { linesOf } from "../../http/wire/lines.ts";
import { check } from "./suite.ts";
import { mix } from "./workload.ts";

export const TENANTS = 2000;
export const ORDERS = defineTable({
  name: "orders",
  columns: { tenant: "string", id: "int32", item: "string", amount: "float64" },
  primaryKey: ["tenant", "id"],
});

export type Order = RowOf<typeof ORDERS>;

export function tenantName(nth: number): string {
  return `tenant-${nth}`;
}

/** The tenants take turns, so a call of 1,000 rows has one row for each of 1,000 tenants. */
export function ordersOf(count: number, first = 0): Order[] {
  return Array.from({ length: count }, (_, nth) => {
    const id = first + nth;
    return { tenant: tenantName(id % TENANTS), id, item: `item ${mix(id) % 5000}`, amount: mix(id) % 10_000 / 100 };
  });
}

/** Checks that each of the first `followers` tenants gets its own orders, once and in order. */
export class Deliveries {
  readonly #next: number[];
  readonly #all = Promise.withResolvers<void>();
  #left: number;

  constructor(followers: number, orders: number) {
    this.#next = Array.from({ length: followers }, (_, nth) => nth);
    this.#left = this.#next.reduce((sum, first) => sum + Math.max(0, Math.ceil((orders - first) / TENANTS)), 0);
    if (this.#left === 0) this.#all.resolve();
  }

  /** Resolves when every order has come. */
  get complete(): Promise<void> {
    return this.#all.promise;
  }

  readonly fail = (error: unknown): void => this.#all.reject(error);

  take(nth: number, changes: readonly { after: Order | null }[]): void {
    for (const { after } of changes) {
      check(after?.id === this.#next[nth] && after.tenant === tenantName(nth), "a follower got a wrong change");
      this.#next[nth] += TENANTS;
      if (--this.#left === 0) this.#all.resolve();
    }
  }
}

export function streamRequest(url: string, token: string, signal: AbortSignal): Request {
  const headers = { accept: "text/event-stream", authorization: `Bearer ${token}` };
  return new Request(`${url}/v1/tables/${ORDERS.name}/changes?from=latest`, { headers, signal });
}

/** Gives each page of a stream of events to `onChanges`, until the stream ends. */
export async function readPages(response: Response, onChanges: (changes: { after: Order }[]) => void): Promise<void> {
  check(response.ok, `a follower was refused with ${response.status}`);
  for await (const lines of linesOf(response.body!)) {
    for (const line of lines) if (line.startsWith("data: ")) onChanges(JSON.parse(line.slice("data: ".length)).changes);
  }
}
