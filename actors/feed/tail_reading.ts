// One reading of the end of a feed, and the pages that are made from it. Readers that want the same page at the same time
// get one object, decoded once. It is never changed, and each user's rows are made from it afresh.
import { hasCode } from "../../storage/errors.ts";
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import { sleep } from "../../storage/host.ts";
import type { Found } from "../../storage/kv/store.ts";
import type { Bounds } from "../metadata/bounds.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { OpenTable } from "../router/router.ts";
import { decodeFeedCommit, type FeedCommit } from "../wal/feed_item.ts";
import type { Cursor } from "./cursor.ts";
import { CHANGE_BYTES, type FeedPage, PAGE_BYTES, type PageOptions } from "./page.ts";
import { keysToList, type PagePlan, planPage } from "./page_plan.ts";
import { type EntrySource, fillPage, readShardEntries } from "./page_rows.ts";
import type { TailEntries } from "./tail_entries.ts";
import type { FeedWindow } from "./window.ts";

/** When a reading was sent. */
export interface Sending {
  /** Counts the tail's readings, from 1. */
  readonly number: number;
  /** The table's `wakeups.count`. */
  readonly wakings: number;
  readonly time: number;
}

const decodedCommits = new WeakMap<Found, FeedCommit>();

function decodeOnce(entry: Found): FeedCommit {
  if (!decodedCommits.has(entry)) decodedCommits.set(entry, decodeFeedCommit(entry));
  return decodedCommits.get(entry)!;
}

/** About what one reader's copy of the page takes. */
function copyBytes({ parts }: PagePlan): number {
  let bytes = 0;
  for (const { item, start, end } of parts) {
    bytes += (end - start) * (CHANGE_BYTES + (item.kind === "entry" ? item.plainBytes / item.count : 0));
  }
  return bytes;
}

export class TailReading {
  /** The pages that are being made. */
  readonly #filling = new Map<string, Promise<FeedPage>>();
  /** The latest group of readers: when it may go on, and how much it has been given. */
  #group = { turn: Promise.resolve(), bytes: 0 };
  #readers = 0;

  /** `state` and `bounds` were read after `window` was listed, and the table had one layout throughout. */
  constructor(
    private readonly table: OpenTable,
    readonly sent: Sending,
    readonly window: FeedWindow,
    readonly state: TableState,
    readonly bounds: Bounds,
    private readonly entries: TailEntries,
  ) {}

  /** The window must cover the cursor. */
  plan(from: Cursor, options: PageOptions): PagePlan {
    const { window, state, bounds } = this;
    const entries = window.list(from.stamp, keysToList(options));
    return planPage({ entries, state, bounds, isSettled: true }, from, options, decodeOnce);
  }

  page(plan: PagePlan, options: PageOptions): Promise<FeedPage> {
    const { from, cursor, caughtUp, columns } = plan;
    const name = `${from.stamp} ${from.read} ${cursor} ${caughtUp} ${columns.map(({ id }) => id)}`;
    const bytes = copyBytes(plan);
    this.#readers++;
    const shared = this.#filling.get(name);
    if (shared) return this.#inTurn(shared.then((page) => this.#counted(page)), bytes);
    const filling = fillPage(this.table, plan, options, this.#entriesOf).finally(() => this.#filling.delete(name));
    this.#filling.set(name, filling);
    return this.#inTurn(filling, bytes);
  }

  /** Damage that a shared read met may not concern this page, and one failed call should not end many followers. */
  readonly #entriesOf: EntrySource = (items) =>
    this.entries.get(items).catch((error) => {
      if (hasCode(error, "unavailable") && this.#readers === 1) throw error;
      return readShardEntries(this.table, this.state, items);
    });

  #counted(page: FeedPage): FeedPage {
    for (const segment of page.segments) {
      if (segment.kind === "rows") this.table.context.counters.rowsRead += segment.length;
    }
    return page;
  }

  /**
   * If thousands of readers went on at once, all their copies of a large page would be in memory together. So they go in
   * groups, each in a task of its own. No group waits for what another does with its pages.
   */
  async #inTurn(filling: Promise<FeedPage>, bytes: number): Promise<FeedPage> {
    const page = await filling;
    if (this.#group.bytes >= PAGE_BYTES) {
      const turn = this.#group.turn.then(() => sleep(this.table.context.host, 0)).then(() => collectIfWorthwhile());
      this.#group = { turn, bytes: 0 };
    }
    this.#group.bytes += bytes;
    await this.#group.turn;
    return page;
  }
}
