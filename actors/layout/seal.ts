// A layout change is a transaction of any size. It seals the table, so that no write can land; works out its
// mutations against that still table; and stores them as steps. One commit then flips `current`, and from that moment
// whoever reads the record applies the steps before going on. Abort and flip race on that one record.
import { concat } from "../../storage/codec/concat.ts";
import { FreshetError } from "../../storage/errors.ts";
import { backOff, randomId } from "../../storage/host.ts";
import { published, Stage, type StageRecord, StageSwept } from "../../storage/kv/blobs.ts";
import { type Commit, encodeCommit, inCommits, type Put, together } from "../../storage/kv/commit.ts";
import { recordOf } from "../../storage/kv/records.ts";
import { writeNote } from "../../storage/kv/write_notes.ts";
import { commitOnce } from "../metadata/receipts.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { abortHoldsOn } from "../wal/holds.ts";
import { Switches } from "./switch.ts";

/** An instance that loses this many seals that it held is too slow to finish under one. */
const ABORTS_MAX = 8;
const FEED_VALUE_BYTES_MAX = 60_000;

class SealLost extends Error {}

export function stageWasSwept(): FreshetError {
  const mend = "it sat unfinished for longer than the grace period and was swept. Nothing changed; start again.";
  return new StageSwept(`Cannot publish the staged data: ${mend}`);
}

export class Seal {
  readonly #id: string;
  #renewedAt = 0;

  constructor(private readonly table: TableActor, public state: TableState) {
    this.#id = randomId(table.context.host);
  }

  /** Shows progress, so that waiting writers do not abort the change. Call it between steps that take time. */
  async renew(): Promise<void> {
    const { host, tuning } = this.table.context;
    if (Math.abs(host.now() - this.#renewedAt) > tuning.sealMs / 4) await this.take();
  }

  async take(): Promise<void> {
    const { host, store } = this.table.context;
    const { state } = this;
    this.#renewedAt = host.now();
    await store.tryCommit("seal the table", {
      checks: [state.check],
      sets: [state.with({ intent: { id: this.#id } })],
    });
    this.state = await this.table.refresh();
    if (this.state.current.intent?.id !== this.#id) throw new SealLost();
  }

  /** Best effort: a seal that stays is aborted by the next writer. */
  async lift(): Promise<void> {
    const { state } = this;
    if (state.current.intent?.id !== this.#id) return;
    await this.table.context.store.commit({ checks: [state.check], sets: [state.with({ intent: undefined })] });
  }

  async flip(change: Switches): Promise<void> {
    const { blobs } = this.state;
    const sets = [...change.sets, await change.bucketCount(), ...change.stages.map((id) => published(blobs, id))];
    // The sweeper removes no stage while a table is sealed.
    const stages = await blobs.store.getMany(change.stages.map((id) => blobs.keys.named("stage", id)));
    if (stages.some((entry) => !entry.value || recordOf<StageRecord>(entry)!.published)) throw stageWasSwept();
    const stage = new Stage(blobs);
    const steps = [];
    for (const step of toSteps(this.state, sets, change.feed)) {
      steps.push(stage.addBlob(encodeCommit(step)));
      if (stage.full) await stage.spill();
      await this.renew();
    }
    const { state } = this;
    const flipped = state.with({ layout: state.current.layout + 1, intent: { id: this.#id, steps, done: 0 } });
    const note = writeNote(this.table.name, blobs.store.host.now());
    const commit = together({ checks: [state.check], sets: [flipped, note] }, await stage.publishing());
    if (!await commitOnce(blobs, "change the layout", commit)) throw new SealLost();
  }
}

function toSteps({ keys, current }: TableState, sets: readonly Put[], feed: readonly Uint8Array[]): Commit[] {
  const commits = inCommits(sets, (size, [key, value]) => size.add(key, value.length));
  const steps = commits.map((sets): Commit => ({ sets }));
  for (let start = 0, end = 0; start < feed.length; start = end) {
    for (let bytes = 0; end < feed.length && bytes < FEED_VALUE_BYTES_MAX - feed[end].length;) {
      bytes += feed[end++].length;
    }
    steps.push({ stamped: { prefix: [...keys.all("feed"), current.era], value: concat(feed.slice(start, end)) } });
  }
  return steps;
}

/**
 * Runs `prepare` under a seal, more than once if the seal is lost, and commits its switches. It waits its turn for
 * as long as it takes: a race for the seal costs little, and is lost only to a change that got on.
 */
export async function changeLayout<T>(
  table: TableActor,
  prepare: (seal: Seal, switches: Switches) => Promise<T>,
): Promise<T> {
  for (let attempt = 0, aborts = 0; aborts < ABORTS_MAX; attempt++) {
    const seal = new Seal(table, await table.latestUnsealed());
    let held = false;
    try {
      await seal.take();
      held = true;
      await abortHoldsOn(seal.state.blobs);
      const switches = new Switches(table.context, seal.state);
      const result = await prepare(seal, switches);
      await (switches.sets.length === 0 ? seal.lift() : seal.flip(switches));
      await table.refresh();
      return result;
    } catch (error) {
      await seal.lift();
      if (!(error instanceof SealLost)) throw error;
    }
    if (held) aborts++;
    await backOff(table.context.host, attempt + 3, 500);
  }
  const why = "it kept stalling, and waiting writers aborted it. Nothing changed; try again.";
  throw new FreshetError("unavailable", `Cannot change the layout of ${JSON.stringify(table.name)}: ${why}`);
}
