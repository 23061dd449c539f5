// Follows a table's changes for a reader who wants only the latest.
//
// A feed reads only forward. So a reader that is behind skims it, one narrow column at a time, to count what is left,
// and reads only the end in full. One that is far behind first searches by time for a place near the end.
import { get, hasCode } from "./api.js";
import { columnChanges, DROPPED, isSameTable, MADE_AGAIN } from "./table_news.js";

/** @import { Change } from "./api.js" */
/** @import { Columns } from "./conditions.js" */
/** @typedef {{ columns: Columns, schema: string, changes: Change[], cursor: string, caughtUp: boolean }} Page */
/** @typedef {{ changes: number, isExact: boolean }} Skipped If it is not exact, there were more. */
/**
 * @typedef {object} Step
 * @property {Columns | undefined} columns Those of `changes`. Undefined while the table is gone.
 * @property {string[]} news What happened to the table before `changes`.
 * @property {Skipped} skipped The changes before `changes` that were not read.
 * @property {Change[]} changes Oldest first.
 * @property {boolean} [isFarBehind] Whether a skim has failed to find the end of the feed.
 * @property {number} [skimMs] How long the server was kept busy by skimming.
 */

export const LATEST_CHANGES = 200;
const GAP = "Changes are missing here: the table no longer had them all, so the tail went on from the present.";
const NONE_SKIPPED = { changes: 0, isExact: true };

const WAIT_SECONDS = 10;
const POLL_TIMEOUT_MS = 20_000;
/** A skim reads at most these pages, about 3 MB. */
const SKIM_PAGES_MAX = 4;
const SKIM_PAGE_CHANGES = 5000;
const SEARCH_PRECISION_MS = 10;

export class Feed {
  #name;
  /** @type {Omit<Page, "changes"> | undefined} The last page that was read. */
  #last;
  #isGone = false;

  /** @param {string} name */
  constructor(name) {
    this.#name = name;
  }

  /**
   * The next changes. A step that fails leaves the feed where it was.
   * @param {boolean} mayWait
   * @param {AbortSignal} signal
   * @returns {Promise<Step>}
   */
  async step(mayWait, signal) {
    try {
      return await this.#advance(mayWait, signal);
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
      const news = this.#isGone ? [] : [DROPPED];
      this.#isGone = true;
      return { columns: undefined, news, skipped: NONE_SKIPPED, changes: [] };
    }
  }

  /**
   * @param {boolean} mayWait
   * @param {AbortSignal} signal
   * @returns {Promise<Step>}
   */
  async #advance(mayWait, signal) {
    const { first, interruption } = await this.#nextPage(mayWait, signal);
    const start = performance.now();
    const isBehind = !first.caughtUp && first.changes.length > 0;
    const skip = isBehind ? await this.#skipAhead(first, signal) : undefined;
    const { page = first, isFarBehind } = skip ?? {};
    const skipped = interruption === GAP ? { changes: 0, isExact: false } : skip?.skipped ?? NONE_SKIPPED;
    const { changes, ...place } = page;
    const earlier = interruption === MADE_AGAIN ? undefined : this.#last;
    const news = [interruption, earlier ? columnChanges(earlier.columns, page.columns) : ""];
    this.#last = place;
    this.#isGone = false;
    const skimMs = isBehind ? performance.now() - start : undefined;
    return { columns: page.columns, news: news.filter(Boolean), skipped, changes, isFarBehind, skimMs };
  }

  /**
   * @param {boolean} mayWait
   * @param {AbortSignal} signal
   */
  async #nextPage(mayWait, signal) {
    const last = this.#last;
    if (!last) return { first: await this.#read({ from: "latest" }, signal), interruption: "" };
    try {
      const wait = String(mayWait ? WAIT_SECONDS : 0);
      return { first: await this.#read({ from: last.cursor, schema: last.schema, wait }, signal), interruption: "" };
    } catch (error) {
      if (!hasCode(error, "cursor_expired")) throw error;
    }
    const present = await this.#read({ from: "latest" }, signal);
    if (isSameTable(present.schema, last.schema)) return { first: present, interruption: GAP };
    return { first: await this.#read({ from: "earliest" }, signal), interruption: MADE_AGAIN };
  }

  /**
   * The last page of the feed, or undefined if less than a page follows `first`.
   * @param {Page} first A page that has more after it.
   * @param {AbortSignal} signal
   * @returns {Promise<{ page: Page, skipped: Skipped, isFarBehind: boolean } | undefined>}
   */
  async #skipAhead(first, signal) {
    const columns = JSON.stringify([narrowest(first.columns)]);
    let skim = await this.#skim(first.cursor, columns, signal);
    let passed = first.changes.length;
    const nearEnd = skim.caughtUp ? undefined : await this.#timeNearEnd(skim.lastTime, columns, signal);
    if (nearEnd) {
      passed += skim.changes;
      skim = await this.#skim(nearEnd, columns, signal);
    } else if (skim.changes < LATEST_CHANGES) return undefined;

    const unwanted = Math.max(0, skim.changes - LATEST_CHANGES);
    let { from, changesBefore } = skim.starts.findLast((start) => start.changesBefore <= unwanted) ?? skim.starts[0];
    if (changesBefore < unwanted) {
      const between = await this.#read({ from, columns, limit: String(unwanted - changesBefore) }, signal);
      from = between.cursor;
      changesBefore += between.changes.length;
    }
    const page = await this.#read({ from }, signal);
    return { page, skipped: { changes: passed + changesBefore, isExact: !nearEnd }, isFarBehind: !skim.caughtUp };
  }

  /**
   * Counts the changes after `from`, and notes where each of their pages starts.
   * @param {string} from
   * @param {string} columns
   * @param {AbortSignal} signal
   */
  async #skim(from, columns, signal) {
    const starts = [];
    let [changes, lastTime, caughtUp] = [0, NaN, false];
    while (!caughtUp && starts.length < SKIM_PAGES_MAX) {
      starts.push({ from, changesBefore: changes });
      const page = await this.#read({ from, columns, limit: String(SKIM_PAGE_CHANGES) }, signal);
      const last = page.changes.at(-1);
      if (last) lastTime = Date.parse(last.time);
      changes += page.changes.length;
      caughtUp = page.caughtUp;
      from = page.cursor;
    }
    return { starts, changes, lastTime, caughtUp };
  }

  /**
   * About the latest time after `since` from which there are enough changes, if there is one. The search doubles its
   * step and then halves it, so it needs no clock.
   * @param {number} since
   * @param {string} columns
   * @param {AbortSignal} signal
   */
  async #timeNearEnd(since, columns, signal) {
    if (Number.isNaN(since)) return undefined;
    const hasEnough = async (/** @type {number} */ time) => {
      const page = await this.#read({ from: new Date(time).toISOString(), columns }, signal);
      return page.changes.length >= LATEST_CHANGES;
    };
    let [time, stepMs] = [since, SEARCH_PRECISION_MS];
    while (await hasEnough(time + stepMs)) {
      time += stepMs;
      stepMs *= 2;
    }
    while (stepMs > SEARCH_PRECISION_MS) {
      stepMs /= 2;
      if (await hasEnough(time + stepMs)) time += stepMs;
    }
    return time > since ? new Date(time).toISOString() : undefined;
  }

  /**
   * @param {Record<string, string>} query
   * @param {AbortSignal} signal
   * @returns {Promise<Page>}
   */
  #read(query, signal) {
    const whole = { typed: "true", limit: String(LATEST_CHANGES), ...query };
    return get([this.#name, "changes"], whole, signal, POLL_TIMEOUT_MS);
  }
}

/** @param {Columns} columns */
function narrowest(columns) {
  const names = Object.keys(columns);
  return names.find((name) => !/^(string|json|bytes)/.test(columns[name])) ?? names[0];
}
