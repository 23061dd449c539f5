// Feeds a source through ordinary writes, a chunk at a time. With an idempotency key it is a job: its record says which
// chunk is next and what came before, so that a repeat skips those and applies the interrupted one exactly once.
import { invalid } from "../../storage/errors.ts";
import { type Chunk, inSource, placeOf } from "../../storage/formats/chunks.ts";
import { readSource } from "../../storage/formats/read.ts";
import { Remarks } from "../../storage/formats/remarks.ts";
import type { Remark, Source, SourceOptions } from "../../storage/formats/source_types.ts";
import { backOff } from "../../storage/host.ts";
import type { Check } from "../../storage/kv/commit.ts";
import { unavailable } from "../../storage/kv/failures.ts";
import { encodeRecord, recordOf } from "../../storage/kv/records.ts";
import { checkOperation } from "../../storage/merge/merge.ts";
import { Batch, type Rows, type WriteOp } from "../../storage/schema/batch.ts";
import { toRows } from "../../storage/schema/rows.ts";
import { type JobRecord, keyDigest } from "../metadata/job_records.ts";
import type { TableState } from "../metadata/table_state.ts";
import { recheck } from "../read/long_read.ts";
import { allRows } from "../router/paths.ts";
import type { OpenTable } from "../router/router.ts";
import { Fingerprint, keyReused } from "../tablet/marks.ts";
import type { Call, Skipped } from "../tablet/share.ts";
import { checkCall, markKey, type WriteRequest } from "../write/check.ts";
import { pickRows, sift } from "../write/sift.ts";
import type { Written } from "../write/tally.ts";
import { fewer, isOversize, type PieceWriter, stepBatch, writeSome } from "./pieces.ts";

export interface ImportRequest extends SourceOptions {
  readonly op?: WriteOp;
  readonly idempotencyKey?: string;
  readonly callId?: string;
  readonly declared?: WriteRequest["declared"];
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: { rows: number; rejected: number; fraction?: number }) => void;
}

/** What the attempts of one call of a client have stored between them. */
interface Credit {
  readonly callId: string;
  readonly changed: number;
  /** Rows that could not merge. */
  readonly skipped: number;
}

interface ImportRecord extends JobRecord {
  /** Of the chunks before `batch`. */
  readonly digest: string;
  /** While it has `pieces`: of that chunk too, since they name its rows by their places. */
  readonly openDigest?: string;
  /** Of the call that last moved the record on. */
  readonly credit?: Credit;
}

class ImportJob {
  readonly #name: string;
  readonly #print = new Fingerprint();
  #record!: ImportRecord;
  #check!: Check;
  /** Chunks read so far. */
  #chunks = 0;

  constructor(
    private readonly table: OpenTable,
    private readonly state: TableState,
    key: string,
    private readonly callId: string | undefined,
  ) {
    this.#name = keyDigest(key);
  }

  get finished(): boolean {
    return this.#record.openedAt === undefined;
  }

  /** This call's credit, if the record has it. */
  get credit(): Credit | undefined {
    const { credit } = this.#record;
    return credit?.callId === this.callId ? credit : undefined;
  }

  #creditAfter(written?: Written): Credit | undefined {
    if (this.callId === undefined) return undefined;
    const before = this.credit ?? { callId: this.callId, changed: 0, skipped: 0 };
    if (written === undefined) return before;
    const skipped = before.skipped + written.skipped.length + written.ownSkippedBefore;
    return { callId: this.callId, changed: before.changed + written.changed, skipped };
  }

  /** Reads the record, making it if this is the first attempt. */
  async load(): Promise<void> {
    const { store, host } = this.table.context;
    const keys = [this.state.keys.named("job", this.#name), this.state.keys.named("finishedJob", this.#name)];
    for (let attempt = 0;; attempt++) {
      const [open, finished] = await store.getMany(keys);
      const record = recordOf<ImportRecord>(finished) ?? recordOf<ImportRecord>(open);
      if (record) {
        this.#record = record;
        this.#check = { key: open.key, versionstamp: open.versionstamp };
        return;
      }
      const first = encodeRecord({ batch: 0, openedAt: host.now(), digest: "" } satisfies ImportRecord);
      const { check } = (await recheck(this.table, this.state)).state;
      if (!await store.tryCommit("start an import", { checks: [open, finished, check], sets: [[open.key, first]] })) {
        await backOff(host, attempt);
      }
    }
  }

  /** Writes the next chunk, unless an attempt has. */
  async send(rows: Rows, call: Call, request: WriteRequest, writePiece: PieceWriter): Promise<void> {
    const batch = this.#chunks++;
    const { op, rows: bound } = call;
    const digest = btoa(this.#print.cell(op).rows(this.state.metadata.columns, bound, op === "patch").toByteString());
    while (this.#record.batch <= batch) {
      const record = this.#record;
      if (this.finished || (record.openDigest ?? digest) !== digest) throw keyReused();
      const job = { name: this.#name, record, guard: this.#check };
      let written: Written | undefined;
      const { pieces } = await stepBatch(this.table, job, rows, request, async (piece, request) => {
        written = await writePiece(piece, request);
        return written;
      });
      const openedAt = this.table.context.host.now();
      const next = pieces ? { ...record, pieces, openDigest: digest } : { batch: batch + 1, digest, openedAt };
      await this.#store({ ...next, credit: this.#creditAfter(written) });
    }
    if (this.#record.batch === batch + 1 && this.#record.digest !== digest) throw keyReused();
  }

  async finish(): Promise<void> {
    while (this.#record.batch === this.#chunks && !this.finished) {
      if (this.#record.pieces) throw keyReused();
      await this.#store({ ...this.#record, openedAt: undefined, credit: this.#creditAfter() });
    }
    if (this.#record.batch !== this.#chunks) throw keyReused();
  }

  /** If another attempt has changed the record, it takes that one's. */
  async #store(record: ImportRecord): Promise<void> {
    const { key } = this.#check;
    const value = encodeRecord(record);
    const change = record.openedAt === undefined
      ? { deletes: [key], sets: [[this.state.keys.named("finishedJob", this.#name), value] as const] }
      : { sets: [[key, value] as const] };
    const outcome = await this.table.context.store.commit({ checks: [this.#check], ...change });
    if (outcome.kind !== "landed") {
      const { versionstamp } = this.#check;
      await this.load();
      // A KV that reads and does not commit would have it send the same chunk for ever.
      const stuck = outcome.kind === "unknown" && this.#check.versionstamp === versionstamp;
      if (stuck) throw unavailable("record an import's progress", outcome.cause);
      return;
    }
    this.#record = record;
    this.#check = { key, versionstamp: outcome.versionstamp };
  }
}

/** Refuses the options of a similar call. Left unread, they would store other rows than the caller meant. */
export function checkNoOptions(options: object, names: readonly string[], action: string, mend: string): void {
  const found = Object.entries(options).find(([name, value]) => names.includes(name) && value !== undefined);
  if (found) throw invalid(`Cannot ${action} with the option ${found[0]}. ${mend}.`);
}

/** With no key, nobody else writes these rows, and there is no progress to store. */
async function sendWithNoJob(count: number, request: WriteRequest, writePiece: PieceWriter): Promise<void> {
  for (let left = allRows(count), size = count; left.length > 0;) {
    if (await writePiece(left.slice(0, size), request)) left = left.slice(size);
    else size = fewer(Math.min(size, left.length));
  }
}

/** `rows` are the chunk's own, or those that a sifting has passed. */
function checked(state: TableState, chunk: Chunk, rows: Rows, request: WriteRequest): Call {
  try {
    return checkCall(state, rows, request);
  } catch (error) {
    throw inSource(error, chunk);
  }
}

export async function importRows(
  table: OpenTable,
  source: Source,
  { op, idempotencyKey, callId, declared, signal, onProgress, ...options }: ImportRequest,
): Promise<{ rows: number; changed: number; rejected: number; duplicate: boolean; remarks?: Remark[] }> {
  checkNoOptions(options, ["mode", "buckets"], `import into ${table.name}`, "Use load");
  checkNoOptions(options, ["columns"], `import into ${table.name}`, 'To set columns to null, use op: "patch"');
  const state = await table.actor.refresh();
  if (op !== undefined) checkOperation(state.metadata, op);
  const job = markKey(idempotencyKey) === undefined ? undefined : new ImportJob(table, state, idempotencyKey!, callId);
  await job?.load();
  const duplicate = job !== undefined && job.finished && job.credit === undefined;
  const result = { rows: 0, changed: 0, rejected: 0, duplicate };
  let unmergedRows = 0;
  const { onReject } = options;
  const reject = async (chunk: Chunk, skipped: readonly Skipped[]): Promise<void> => {
    for (const { row, error } of skipped) {
      const one = pickRows(chunk.rows, [row]);
      result.rejected++;
      await onReject!({ ...placeOf(chunk, row), data: (one instanceof Batch ? toRows(one) : one)[0], error });
    }
  };
  const request: WriteRequest = { op, callId, declared, signal, lenient: onReject !== undefined, namedBy: state };
  const remarks = new Remarks();
  for await (const chunk of readSource(source, state.metadata.columns, { ...options, onRemark: remarks.add })) {
    signal?.throwIfAborted();
    const sifted = onReject && sift(table, state, op, chunk.rows, declared);
    const rows = sifted?.rows ?? chunk.rows;
    const unmerged: Skipped[] = [];
    const writePiece: PieceWriter = async (piece, request) => {
      const places = sifted ? piece.map((row) => sifted.kept[row]) : piece;
      try {
        const written = await writeSome(table, rows, piece, request);
        result.changed += written.changed;
        for (const { row, error } of written.skipped) unmerged.push({ row: places[row], error });
        return written;
      } catch (error) {
        if (piece.length > 1 && isOversize(error)) return undefined;
        throw inSource(error, chunk, places);
      }
    };
    if (job) await job.send(rows, checked(state, chunk, rows, request), request, writePiece);
    else await sendWithNoJob(rows.length, request, writePiece);
    if (sifted) await reject(chunk, [...sifted.refused, ...unmerged].sort((a, b) => a.row - b.row));
    unmergedRows += unmerged.length;
    result.rows += chunk.rows.length + chunk.rejected;
    result.rejected += chunk.rejected;
    onProgress?.({ rows: result.rows, rejected: result.rejected, fraction: chunk.fraction });
  }
  await job?.finish();
  // The credit has what earlier attempts did, but starts over if some other call moves the job on meanwhile.
  const { changed = 0, skipped = 0 } = job?.credit ?? {};
  result.changed = Math.max(result.changed, changed);
  result.rejected += Math.max(0, skipped - unmergedRows);
  return { ...result, ...remarks.field };
}
