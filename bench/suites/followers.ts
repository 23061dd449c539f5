// What 2,000 followers, each of another tenant, cost a table's writes.
import { setTimeout as sleep } from "node:timers/promises";
import { connect, createHandler, type Table } from "../../mod.ts";
import { kvPath, openIn, openTapped, startFreshet } from "../harness/freshet.ts";
import { peakMbOf } from "../harness/memory.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import {
  check,
  type Figures,
  inParallel,
  median,
  type Medians,
  scaled,
  secondsOf,
  type Suite,
  type TrialInput,
} from "../harness/suite.ts";
import { TappedKv, Usage } from "../harness/tapped_kv.ts";
import {
  Deliveries,
  type Order,
  ORDERS,
  ordersOf,
  readPages,
  streamRequest,
  tenantName,
  TENANTS,
} from "../harness/tenants.ts";

/** Long enough for every follower to have gone to sleep. */
const SETTLE_MS = 1000;
const COUNTED_WRITES = 50;
/** After a counted write has reached its follower, for whatever else it sets off. */
const AFTERMATH_MS = 15;
const OPENED_AT_ONCE = 50;

const WRITES = {
  single: { what: "one row a call", rows: 10_000, callRows: 1, callers: 1 },
  callers: { what: "64 callers of one row", rows: 200_000, callRows: 1, callers: 64 },
  batch: { what: "1,000 rows a call, of 1,000 tenants", rows: 600_000, callRows: 1000, callers: 1 },
} as const;
/** The client, the followers' readers and the server share two cores. */
const HTTP_SHARE = { single: 0.5, callers: 0.2, batch: 0.5 } as const;

type Writes = keyof typeof WRITES;

/** `rate` is to the last acknowledgement, and `lagMs` from then until every follower has all its changes. */
async function timed(table: Table<typeof ORDERS>, writes: Writes, rows: number, sent: Deliveries): Promise<Figures> {
  const { callRows, callers } = WRITES[writes];
  // Rows are made as they are sent, so that memory is the engine's.
  const call = (index: number): Order[] => ordersOf(Math.min(callRows, rows - index * callRows), index * callRows);
  await sleep(SETTLE_MS);
  const write = (): Promise<void> =>
    inParallel(callers, Math.ceil(rows / callRows), (index) => table.upsert(call(index)));
  const [acked, delivered] = await Promise.all([secondsOf(write), secondsOf(() => sent.complete)]);
  return { rate: rows / acked, lagMs: Math.max(0, delivered - acked) * 1000 };
}

async function embedded(input: TrialInput, writes: Writes, followers: number): Promise<Figures> {
  const rows = scaled(input, WRITES[writes].rows);
  const sent = new Deliveries(followers, rows);
  await using db = await openIn(input.folder);
  const table = await db.createTable(ORDERS);
  for (let nth = 0; nth < followers; nth++) {
    const feed = table.changes({ where: { tenant: tenantName(nth) }, from: "latest", follow: true });
    const pages = feed[Symbol.asyncIterator]();
    await pages.next();
    (async () => {
      for await (const { changes } of { [Symbol.asyncIterator]: () => pages }) sent.take(nth, changes);
    })().catch(sent.fail);
  }
  return await timed(table, writes, rows, sent);
}

/** Each follower is a stream of events with a row token of its own. */
async function served(input: TrialInput, writes: Writes, followers: number): Promise<Figures> {
  const rows = scaled(input, WRITES[writes].rows * HTTP_SHARE[writes]);
  const sent = new Deliveries(followers, rows);
  await using server = await startFreshet(input.folder);
  await using db = connect(server.url);
  const table = await db.createTable(ORDERS);
  const left = new AbortController();
  await inParallel(OPENED_AT_ONCE, followers, async (nth) => {
    const { token } = await db.createToken({
      tables: [ORDERS.name],
      can: ["read"],
      where: { tenant: tenantName(nth) },
    });
    const response = await fetch(streamRequest(server.url, token, left.signal));
    readPages(response, (changes) => sent.take(nth, changes)).catch(sent.fail);
  });
  try {
    return { ...await timed(table, writes, rows, sent), peakMb: await peakMbOf(server.pid) };
  } finally {
    left.abort();
  }
}

/** Every write is the first tenant's. The streams have row tokens, and go through the handler with no socket. */
async function counted(input: TrialInput, followers: number): Promise<Figures> {
  using tap = await TappedKv.open(kvPath(input.folder));
  await using db = await openTapped(tap, { upkeep: false });
  const table = await db.createTable(ORDERS);
  const stop = new AbortController();
  const handler = createHandler(db, { public: true, signal: stop.signal });
  const wakings = async (): Promise<number> => {
    const text = await (await handler(new Request("http://localhost/metrics"))).text();
    return Number(/^freshet_filtered_wakings_total (\d+)/m.exec(text)![1]);
  };
  let arrival = Promise.withResolvers<void>();
  const streams: Promise<void>[] = [];
  await inParallel(OPENED_AT_ONCE, followers, async (nth) => {
    const { token } = await db.createToken({
      tables: [ORDERS.name],
      can: ["read"],
      where: { tenant: tenantName(nth) },
    });
    streams.push(readPages(await handler(streamRequest("http://localhost", token, stop.signal)), (changes) => {
      check(nth === 0 || changes.length === 0, "another tenant's follower got a change");
      if (changes.length > 0) arrival.resolve();
    }));
  });
  await sleep(SETTLE_MS);
  const before = await wakings();
  const calls: number[] = [];
  for (const order of ordersOf(COUNTED_WRITES)) {
    tap.usage = new Usage();
    arrival = Promise.withResolvers<void>();
    await Promise.all([table.upsert({ ...order, tenant: tenantName(0) }), arrival.promise]);
    await sleep(AFTERMATH_MS);
    calls.push(tap.usage.reads + tap.usage.commits);
  }
  const woken = (await wakings() - before) / COUNTED_WRITES;
  stop.abort();
  await Promise.all(streams);
  return { calls: median(calls), woken };
}

function lines(median: Medians): Line[] {
  const crowd = `${TENANTS.toLocaleString("en")} followers`;
  const beside = (what: string, trial: string, name: string, unit: string): Line =>
    versus(
      figure(what, median(`freshet-${trial}-many`, name), unit),
      "one follower",
      median(`freshet-${trial}-one`, name),
    );
  const peak = (where: string): number =>
    Math.max(...Object.keys(WRITES).map((writes) => median(`freshet-${where}-${writes}-many`, "peakMb")));
  return [
    beside(`KV calls of a write, to its follower among ${crowd}`, "counted", "calls", "calls"),
    beside("followers that it wakes", "counted", "woken", "woken"),
    ...Object.entries(WRITES).flatMap(([writes, { what }]) => [
      beside(`${what}, ${crowd}, embedded`, `embedded-${writes}`, "rate", "rows/s"),
      beside("the same, over HTTP with row tokens", `served-${writes}`, "rate", "rows/s"),
    ]),
    ...Object.entries(WRITES).flatMap(([writes, { what }]) => [
      figure(
        `${what}: from the last write to the last follower, embedded`,
        median(`freshet-embedded-${writes}-many`, "lagMs"),
        "ms",
      ),
      figure("the same, over HTTP", median(`freshet-served-${writes}-many`, "lagMs"), "ms"),
    ]),
    figure("the highest peak of memory, embedded", peak("embedded"), "MB"),
    figure("the same, of the server", peak("served"), "MB"),
  ];
}

const trials: Suite["trials"] = {};
for (const [size, followers] of [["one", 1], ["many", TENANTS]] as const) {
  trials[`freshet-counted-${size}`] = (input) => counted(input, followers);
}
for (const writes of Object.keys(WRITES) as Writes[]) {
  for (const [where, trial] of Object.entries({ embedded, served })) {
    trials[`freshet-${where}-${writes}-one`] = (input) => trial(input, writes, 1);
    trials[`freshet-${where}-${writes}-many`] = (input) => trial(input, writes, TENANTS);
  }
}

const names = Object.keys(trials);
export const suite: Suite = {
  trials,
  once: names.filter((name) => name.includes("counted")),
  unrehearsed: names.filter((name) => name.includes("served")),
  lines,
};
