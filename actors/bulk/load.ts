// A whole bulk write in one call: gather statistics, plan, give every bucket to one writer, commit.
import { conflict, hasCode } from "../../storage/errors.ts";
import { type Chunk, inSource } from "../../storage/formats/chunks.ts";
import { readSource } from "../../storage/formats/read.ts";
import { Remarks } from "../../storage/formats/remarks.ts";
import type { ReaderOptions, Remark, Source, SourceOptions } from "../../storage/formats/source_types.ts";
import { Pacer } from "../../storage/pacer.ts";
import { checkNoOptions } from "../jobs/import.ts";
import { checkBulkWritable } from "../layout/checks.ts";
import { keyDigest } from "../metadata/job_records.ts";
import { isOfAnotherCall, readReceipt, type Receipt } from "../metadata/receipts.ts";
import type { OpenTable } from "../router/router.ts";
import { Fingerprint, keyReused } from "../tablet/marks.ts";
import { checkCall, markKey, type WriteRequest } from "../write/check.ts";
import { commitBulk } from "./committer.ts";
import type { BulkRequest } from "./plan.ts";
import { planBulk } from "./planner.ts";
import { checkLoad } from "./shapes.ts";
import { Spool } from "./spool.ts";
import { Statistics } from "./statistics.ts";
import { PlanWriter } from "./writer.ts";

export interface LoadRequest extends Omit<BulkRequest, "statistics">, SourceOptions {
  readonly idempotencyKey?: string;
  readonly callId?: string;
  readonly declared?: WriteRequest["declared"];
  readonly signal?: AbortSignal;
}

interface Loaded {
  rows: number;
  duplicate: boolean;
  remarks?: Remark[];
}

export async function load(table: OpenTable, source: Source, request: LoadRequest): Promise<Loaded> {
  const remarks = new Remarks();
  return { ...await loadRows(table, source, { ...request, onRemark: remarks.add }), ...remarks.field };
}

async function loadRows(
  table: OpenTable,
  source: Source,
  { mode, buckets, idempotencyKey, callId, declared, signal, ...options }: LoadRequest & ReaderOptions,
): Promise<Loaded> {
  const name = markKey(idempotencyKey) && `load-${keyDigest(idempotencyKey!)}`;
  checkLoad({ mode, buckets }, table.name);
  checkNoOptions(options, ["op", "onReject"], `load ${table.name}`, "A load upserts every row or none. Use import");
  const state = await table.actor.refresh();
  checkBulkWritable(state, "load");
  const { metadata } = state;
  const print = new Fingerprint().cell(mode ?? "append");
  const statistics = new Statistics(metadata);
  const earlier = (): Promise<Receipt | undefined> =>
    name ? readReceipt(state.blobs, name) : Promise.resolve(undefined);
  const repeating = await earlier();
  await using spool = new Spool(metadata);
  const pacer = new Pacer(table.context.host);
  // In a function of its own, so that the last chunk is not held while the load waits for its turn.
  const readAll = async (): Promise<void> => {
    for await (const chunk of readSource(source, metadata.columns, options)) {
      await pacer.pause();
      signal?.throwIfAborted();
      try {
        const { rows } = checkCall(state, chunk.rows, { op: "upsert", declared });
        if (name) print.rows(metadata.columns, rows, false);
        if (repeating) continue;
        statistics.add(rows);
        await spool.add(rows);
      } catch (error) {
        throw inSource(error, chunk);
      }
    }
  };
  await readAll();
  const digest = name && btoa(print.toByteString());
  const repeat = (found: Receipt): Loaded => {
    if (found.digest !== digest) throw keyReused();
    return { rows: found.rows!, duplicate: isOfAnotherCall(found, callId) };
  };
  if (repeating) return repeat(repeating);
  using _turn = spool.isSmall ? undefined : await table.context.rooms.loads.enter(1, undefined, signal);
  try {
    const plan = await planBulk(table, { mode, buckets, statistics: statistics.partitions });
    const writer = new PlanWriter(table, plan, { namedBy: state, declared });
    let firstRow = 0;
    for await (const batch of spool.read()) {
      await pacer.pause();
      signal?.throwIfAborted();
      const chunk: Chunk = { rows: batch, firstRow, rejected: 0, bytes: 0 };
      firstRow += batch.length;
      await writer.write(batch).catch((error) => Promise.reject(inSource(error, chunk)));
    }
    const done = await commitBulk(table, plan, [await writer.prepareCommit()], { name, digest, callId });
    return done.duplicate ? repeat(done) : { rows: done.rows, duplicate: false };
  } catch (error) {
    // The write that got in first may have been this one, sent twice.
    const found = hasCode(error, "conflict") ? await earlier() : undefined;
    if (found) return repeat(found);
    // A plan holds for one schema.
    if (hasCode(error, "invalid") && (await table.actor.refresh()).metadata.schema.id !== metadata.schema.id) {
      throw conflict("concurrent_write", `Cannot load ${table.name}: it was altered meanwhile. Load it again.`);
    }
    throw error;
  }
}
