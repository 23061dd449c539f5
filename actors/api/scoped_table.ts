// A table as a row token sees it. This is all that such a token can reach: what has no method here is out of its reach.
//
// Each method hands the scope to the engine, which applies it under the state that it reads or writes by, and seals the
// cursors and page tokens that go out.
import { FreshetError } from "../../storage/errors.ts";
import type { Rows, WriteOp } from "../../storage/schema/batch.ts";
import type { SlotCursor, SlotsRequest, SyncReply, SyncRequest } from "../feed/groups/protocol.ts";
import type { StoredSlotsPage } from "../feed/groups/slots_page.ts";
import type { FeedPage } from "../feed/page.ts";
import type { ChangesRequest } from "../feed/reading.ts";
import { openCursor, openPageToken } from "../feed/scoped_cursors.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { AggregateRequest, AggregateResult } from "../read/aggregate.ts";
import type { FoundRows } from "../read/lookup.ts";
import type { Scan, ScanRequest } from "../read/scan.ts";
import { withRowsDecoded } from "./results.ts";
import type { ServedTable } from "./served_table.ts";
import type { AnyWriteOptions, EmbeddedTable, LookupRequest, StoredWriteResult } from "./table.ts";
import type { Abortable, Description, Explanation, WriteResult } from "./types.ts";

export class ScopedTable implements ServedTable {
  readonly #table: EmbeddedTable;
  readonly #scope: RowScope;

  constructor(table: EmbeddedTable, scope: RowScope) {
    this.#table = table;
    this.#scope = scope;
  }

  get name(): string {
    return this.#table.name;
  }

  withState<T>(action: (state: TableState) => T | Promise<T>): Promise<T> {
    return this.#table.withState((state) => {
      this.#scope.filterUnder(state);
      return action(state);
    });
  }

  refreshIfRounding(): Promise<void> {
    return this.#table.refreshIfRounding();
  }

  /** Comes before a call whose errors could otherwise name the columns of a table that has taken this one's name. */
  #checkFits(): Promise<void> {
    return this.withState(() => {});
  }

  /** Why a view cannot become level may quote any of its groups. */
  async catchUp(signal?: AbortSignal): Promise<void> {
    await this.#checkFits();
    await this.#table.catchUp(signal).catch((error) => {
      if (!(error instanceof FreshetError) || signal?.aborted || error.code === "not_found") throw error;
      const mend = "Try again, or have the admin describe it to see why.";
      throw new FreshetError(error.code, `Cannot bring ${this.name} up to date. ${mend}`);
    });
  }

  describe(): Promise<Description> {
    return this.#table.describeShape(this.#scope);
  }

  write(op: WriteOp | undefined, rows: unknown, options?: AnyWriteOptions): Promise<WriteResult> {
    return this.writeStored(op, rows, options).then(withRowsDecoded);
  }

  writeStored(op: WriteOp | undefined, rows: unknown, options?: AnyWriteOptions): Promise<StoredWriteResult> {
    return this.#table.writeStored(op, rows, options, this.#scope);
  }

  async deleteWhere(where: unknown, options?: Abortable): Promise<{ changed: number }> {
    await this.#checkFits();
    return await this.#table.deleteMatching(where, options, this.#scope);
  }

  lookup(keys: Rows, options?: LookupRequest): Promise<FoundRows> {
    return this.#table.lookup(keys, { ...options, fresh: false }, this.#scope);
  }

  async openScan(request: ScanRequest = {}): Promise<Scan> {
    const scan = await this.#table.openScan(this.#scanRequest(request));
    const next = (): string | null => {
      const token = scan.next();
      return token && this.#seal(token);
    };
    return { columns: scan.columns, batches: scan.batches, next };
  }

  async explain(request: ScanRequest = {}): Promise<Explanation> {
    return await this.#table.explainScan(this.#scanRequest(request));
  }

  async aggregateBatches(request: AggregateRequest): Promise<AggregateResult> {
    await this.#checkFits();
    return await this.#table.aggregateBatches({ ...request, fresh: false }, this.#scope);
  }

  async readChanges(request: ChangesRequest = {}): Promise<FeedPage> {
    const scope = this.#scope;
    const onIdle = request.onIdle && ((page: FeedPage) => request.onIdle!(this.#sealed(page)));
    const from = openCursor(scope, request.from);
    return this.#sealed(await this.#table.readChanges({ ...request, from, onIdle, scope, fresh: false }));
  }

  get consumers(): ServedTable["consumers"] {
    const scope = this.#scope;
    const own = this.#table.consumersOf(scope);
    return {
      acquire: async (name, request) => {
        const { cursor } = await own.acquire(name, { ...request, from: openCursor(scope, request.from) });
        return { cursor: this.#seal(cursor) };
      },
      renew: (name, holder, leaseMs) => own.renew(name, holder, leaseMs),
      ack: async (name, holder, cursor) => await own.ack(name, holder, openCursor(scope, cursor)),
      release: (name, holder) => own.release(name, holder),
    };
  }

  dropConsumer(name: string): Promise<void> {
    return this.#table.forgetConsumer(name, this.#scope);
  }

  async syncGroup(name: string, request: SyncRequest): Promise<SyncReply> {
    const scope = this.#scope;
    const opened = { ...request, from: openCursor(scope, request.from), progress: this.#opened(request.progress) };
    const reply = await this.#table.syncGroup(name, opened, scope);
    return { ...reply, slots: reply.slots.map((slot) => ({ ...slot, cursor: this.#seal(slot.cursor) })) };
  }

  async readGroup(name: string, request: SlotsRequest): Promise<StoredSlotsPage> {
    const read = await this.#table.readGroup(name, { ...request, slots: this.#opened(request.slots) }, this.#scope);
    return { ...read, page: this.#sealed(read.page) };
  }

  dropGroup(name: string): Promise<void> {
    return this.#table.forgetGroup(name, this.#scope);
  }

  #scanRequest(request: ScanRequest): ScanRequest & { fresh: false } {
    return { ...request, after: openPageToken(this.#scope, request.after), scope: this.#scope, fresh: false };
  }

  #opened<T extends SlotCursor>(slots: readonly T[] = []): T[] {
    return slots.map((slot) => ({ ...slot, cursor: openCursor(this.#scope, slot.cursor) }));
  }

  #sealed(page: FeedPage): FeedPage {
    return { ...page, cursor: this.#seal(page.cursor) };
  }

  #seal(token: string): string {
    return this.#scope.sealer.seal(token);
  }
}
