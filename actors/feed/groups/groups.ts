// The engine's side of consumer groups. It keeps nothing between calls, so a worker may reach any instance.
import { Buffer } from "node:buffer";
import { conflict, FreshetError, invalid } from "../../../storage/errors.ts";
import { backOff, randomId } from "../../../storage/host.ts";
import { show } from "../../../storage/schema/untrusted.ts";
import { type RowScope, whereDigest } from "../../metadata/row_scope.ts";
import { withTableState } from "../../metadata/staleness.ts";
import type { TableState } from "../../metadata/table_state.ts";
import type { OpenTable } from "../../router/router.ts";
import { checkText, storedName } from "../consumers.ts";
import { encodeCursor } from "../cursor.ts";
import { verify } from "../cursor_checks.ts";
import { FeedFilter } from "../filter.ts";
import { readChanges } from "../reading.ts";
import { resolveFrom } from "../start.ts";
import type { SlotsRequest, SyncReply, SyncRequest } from "./protocol.ts";
import {
  checkSlots,
  decodeGroup,
  earliestOf,
  encodeGroup,
  type GroupRecord,
  newGroup,
  replyTo,
  synced,
} from "./record.ts";
import { slotsPage, type StoredSlotsPage } from "./slots_page.ts";

export class ConsumerGroups {
  constructor(private readonly table: () => OpenTable, private readonly scope?: RowScope) {}

  async sync(name: string, request: SyncRequest): Promise<SyncReply> {
    const storedAs = this.#storedName(name);
    checkText("a worker's name", request.worker);
    const { actor, context: { store, host } } = this.table();
    const grant = randomId(host);
    for (let attempt = 0;; attempt++) {
      const known = await actor.state();
      const [current, entry] = await store.getMany([actor.key, known.keys.named("group", storedAs)]);
      const state = await actor.observe(current);
      if (state.keys.space !== known.keys.space) continue;
      const where = this.#digestOf(state, request);
      checkSlots(state, request.progress ?? []);
      if (!entry.value && request.leave) return { slots: [], share: 0, workers: 0 };
      const stored = entry.value ? decodeGroup(entry.value) : await this.#newGroup(state, where, request.from);
      if (stored.where !== where) {
        const mend = "Give the same where, use another name, or call dropGroup first.";
        throw conflict(
          "definition_differs",
          `Cannot join group ${show(name)}: it was made with another where. ${mend}`,
        );
      }
      const record = synced(host, stored, request, grant);
      const value = encodeGroup(record);
      const isStored = entry.value !== null && Buffer.compare(value, entry.value) === 0;
      const commit = { checks: [entry, state.check], sets: [[entry.key, value] as const] };
      if (isStored || await store.tryCommit("update a group", commit)) return replyTo(record, request.worker);
      await backOff(host, attempt);
    }
  }

  async read(name: string, request: SlotsRequest): Promise<StoredSlotsPage> {
    const storedAs = this.#storedName(name);
    const table = this.table();
    const { slots, where, limit, waitMs, signal } = request;
    if (slots.length === 0) throw invalid("Cannot read for no slots. Give those that the worker owns.");
    await withTableState(table.actor, (state) => checkSlots(state, slots));
    const from = earliestOf(slots).text;
    const page = await readChanges(table, { from, where, scope: this.scope, limit, waitMs, signal });
    return slotsPage(table, storedAs, page, slots);
  }

  async drop(name: string): Promise<void> {
    const storedAs = this.#storedName(name);
    const { actor, context: { store } } = this.table();
    const state = await actor.refresh();
    this.scope?.filterUnder(state);
    const { key, value } = await store.get(state.keys.named("group", storedAs));
    if (!value) throw new FreshetError("not_found", `There is no group ${show(name)}. describe() lists them.`);
    await store.tryCommit("drop a group", { deletes: [key] });
  }

  #storedName(name: string): string {
    return storedName("a group's name", name, this.scope);
  }

  /** It refuses a `where` that the feed would, before any group is made with it. */
  #digestOf(state: TableState, { where }: SyncRequest): string {
    new FeedFilter({ where, scope: this.scope }).under(state);
    return whereDigest(where, state.metadata.columns);
  }

  async #newGroup(state: TableState, where: string, from: string | undefined): Promise<GroupRecord> {
    const start = await resolveFrom(this.table(), from);
    checkSlots(state, [{ slot: 0, cursor: encodeCursor(start) }]);
    const { cursor } = await verify(this.table(), state, start);
    return newGroup(where, encodeCursor(cursor));
  }
}
