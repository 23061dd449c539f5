// Writes over HTTP, from this process to a server in another: single rows, and batches of NDJSON and Arrow.
import { Buffer } from "node:buffer";
import { connect } from "../../mod.ts";
import type { Utf8, Vector } from "../../storage/formats/arrow/lib.ts";
import { KEYED, LOG, startFreshet, writeRates } from "../harness/freshet.ts";
import { encodePost, sendAll } from "../harness/http_load.ts";
import { denoArguments, freePort, LOOPBACK, startServer } from "../harness/processes.ts";
import { figure, type Line, onPrefix, versus } from "../harness/report.ts";
import { type Figures, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";
import { CALLERS, type Event, inCalls, prefixOf, Tally, workloadOf } from "../harness/workload.ts";
import { redisTrial } from "../peers/redis.ts";

const SINGLE_ROWS = 150_000;
const KV_ROWS = 10_000;
/** The share of its requests that a server is sent beforehand, at another path, so that it is compiled. */
const REHEARSAL_SHARE = 0.2;

type Encode = (port: number, path: string, rows: readonly Event[]) => Uint8Array[] | Promise<Uint8Array[]>;

function singleRows(port: number, path: string, rows: readonly Event[]): Uint8Array[] {
  return rows.map((row) => {
    const headers = { "content-type": "application/json", "idempotency-key": crypto.randomUUID() };
    return encodePost(port, path, headers, Buffer.from(JSON.stringify(row)));
  });
}

function ndjsonBatches(port: number, path: string, rows: readonly Event[]): Uint8Array[] {
  return inCalls(rows).map((call) => {
    const body = Buffer.from(call.map((row) => JSON.stringify(row) + "\n").join(""));
    return encodePost(port, path, { "content-type": "application/x-ndjson" }, body);
  });
}

async function arrowBatches(port: number, path: string, rows: readonly Event[]): Promise<Uint8Array[]> {
  const arrow = await import("../../storage/formats/arrow/lib.ts");
  // The workload's text is ASCII, so a length is a byte count.
  const texts = (values: string[]): Vector<Utf8> => {
    const valueOffsets = new Int32Array(values.length + 1);
    values.forEach((value, row) => valueOffsets[row + 1] = valueOffsets[row] + value.length);
    const data = new TextEncoder().encode(values.join(""));
    return arrow.makeVector(arrow.makeData({ type: new arrow.Utf8(), length: values.length, valueOffsets, data }));
  };
  return inCalls(rows).map((call) => {
    const micros = BigInt64Array.from(call, (row) => BigInt(row.at * 1000));
    const table = new arrow.Table({
      id: texts(call.map((row) => row.id)),
      customer: texts(call.map((row) => row.customer)),
      kind: texts(call.map((row) => row.kind)),
      amount: arrow.makeVector(Float64Array.from(call, (row) => row.amount)),
      count: arrow.makeVector(Int32Array.from(call, (row) => row.count)),
      at: arrow.makeVector(arrow.makeData({ type: new arrow.TimestampMicrosecond("UTC"), data: micros })),
    });
    return encodePost(port, path, { "content-type": "application/vnd.apache.arrow.stream" }, arrow.tableToIPC(table));
  });
}

function firstRows(input: TrialInput): Event[] {
  return workloadOf(input).rows(scaled(input, SINGLE_ROWS));
}

/** One row for each id, since two that are in flight together may land in either order. */
function distinctRows(input: TrialInput): Event[] {
  return workloadOf(input).latest().take(scaled(input, SINGLE_ROWS)).toArray();
}

function rehearsalOf(rows: readonly Event[]): Event[] {
  return rows.slice(0, Math.ceil(rows.length * REHEARSAL_SHARE));
}

async function freshet(
  folder: string,
  rows: readonly Event[],
  connections: number,
  encode: Encode,
  definition: typeof LOG | typeof KEYED = LOG,
): Promise<Figures> {
  await using server = await startFreshet(folder);
  await using db = connect(server.url);
  const { port } = server;
  await db.createTable({ ...definition, name: "rehearsal" });
  await sendAll(port, connections, await encode(port, "/v1/tables/rehearsal/rows", rehearsalOf(rows)));
  await db.maintain();
  const table = await db.createTable(definition);
  const requests = await encode(port, `/v1/tables/${definition.name}/rows`, rows);
  const rates = await writeRates(db, rows.length, () => sendAll(port, connections, requests));
  (await Tally.ofStream(table.scan())).expect(Tally.of(rows), "the table");
  return { ...rates, rows: rows.length };
}

async function kv(input: TrialInput): Promise<Figures> {
  const rows = workloadOf(input).rows(Math.min(prefixOf(input, KV_ROWS), scaled(input, SINGLE_ROWS)));
  const port = freePort();
  const args = denoArguments(new URL("../peers/kv_server.ts", import.meta.url), String(port), input.folder);
  await using _server = await startServer(Deno.execPath(), args, port, input.folder);
  const discarded = singleRows(port, "/discard", rehearsalOf(firstRows(input)));
  const emptySeconds = await sendAll(port, CALLERS, discarded);
  const seconds = await sendAll(port, CALLERS, singleRows(port, "/rows", rows));
  const stored = await (await fetch(`http://${LOOPBACK}:${port}/rows`)).json();
  new Tally(stored.rows, stored.sum).expect(Tally.of(rows), "the log");
  return { rate: rows.length / seconds, emptyRate: discarded.length / emptySeconds, rows: rows.length };
}

function lines(median: Medians): Line[] {
  const singles = figure("HTTP, 64 connections, one row a request", median("freshet"), "rows/s");
  const upserts = figure("the same, upserted by primary key", median("freshet-keyed"), "rows/s");
  const bare = onPrefix("a bare handler that calls `kv.set`", median("kv", "rows"), median("freshet", "rows"));
  const batches = [
    figure("HTTP, NDJSON batches of 1,000", median("freshet-ndjson"), "rows/s"),
    figure("HTTP, Arrow batches of 1,000", median("freshet-arrow"), "rows/s"),
  ];
  return [
    versus(singles, bare, median("kv")),
    versus(singles, "a handler that stores nothing", median("kv", "emptyRate")),
    versus(upserts, bare, median("kv")),
    ...batches.flatMap((ours) => [
      versus(ours, "Redis Streams, pipelined", median("redis")),
      versus(ours, "Redis Streams, pipelined in MULTI", median("redis-multi")),
    ]),
    ...(Number.isNaN(median("redis")) ? batches : []),
  ];
}

const trials: Suite["trials"] = {
  freshet: (input) => freshet(input.folder, firstRows(input), CALLERS, singleRows),
  kv,
  "freshet-keyed": (input) => freshet(input.folder, distinctRows(input), CALLERS, singleRows, KEYED),
  "freshet-ndjson": (input) => freshet(input.folder, workloadOf(input).rows(), 1, ndjsonBatches),
  "freshet-arrow": (input) => freshet(input.folder, workloadOf(input).rows(), 1, arrowBatches),
  redis: (input) => redisTrial(input.folder, workloadOf(input).rows(), false),
  "redis-multi": (input) => redisTrial(input.folder, workloadOf(input).rows(), true),
};

export const suite: Suite = { trials, unrehearsed: Object.keys(trials), lines };
