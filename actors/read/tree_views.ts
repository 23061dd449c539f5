// Opens the buckets that a scan by an index, or in the order of the primary key, must merge: those of all its partitions.
//
// A few are opened at once, with one proof that shows the table's state to be current and gives their heads, as it does
// for a lookup. Many are read a wave at a time, each in a room that all such scans share, unless the scan is long.
// A bucket stays as it was first opened. Were a later round to open it anew, a row that had moved would come twice.
import type { RowDecoder } from "../../storage/codec/rows.ts";
import type { KeyRange } from "../../storage/codec/sort_keys.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { KIB, PARTITION_BUCKETS_MAX } from "../../storage/limits.ts";
import { allOf } from "../../storage/map_concurrently.ts";
import type { OrderedView } from "../bucket/bucket.ts";
import { Swept } from "../bucket/swept.ts";
import { STALE_STATE } from "../metadata/staleness.ts";
import type { BucketRef } from "../router/residents.ts";
import { headsAt, recheck } from "./long_read.ts";
import { bucketsOf, PartQueue } from "./scan_parts.ts";
import type { PlannedScan } from "./scan_plan.ts";
import { WaveOpener } from "./wave_opener.ts";

const FEW_BUCKETS_MAX = 64;
const WAVE_BUCKETS_MAX = 256;
/** A long scan merges as many at once as a plain scan of one partition may. */
const LONG_WAVE_BUCKETS_MAX = PARTITION_BUCKETS_MAX;
/** About what it takes to read one bucket of a wave: a block or two of each run, as strings. */
const BUCKET_BYTES = 64 * KIB;
const SAMPLED_BUCKETS_MAX = 8;
/** Runs that were the newest this recently have most of their grace period before them. */
const RUNS_AGE_MS_MAX = 60_000;
const RUNS_AGE_SHARE_OF_GRACE = 1 / 16;

/** Some buckets, each as of one moment. */
export interface BucketWave {
  readonly views: readonly (OrderedView & { readonly bucket: BucketRef })[];
  /** Knows every schema that their rows name. */
  readonly decoder: RowDecoder;
}

/** The buckets that may hold matching rows. Those of an unpartitioned table are known without asking. */
async function listBuckets(plan: PlannedScan): Promise<BucketRef[]> {
  const { table, state } = plan;
  if (state.metadata.defaultSpec.fields.length === 0) {
    const routes = table.routes(state);
    const [[route]] = routes.paths().split({ length: 0, columns: [], bytes: 0 }, []);
    if (!route.live) await routes.find([route]);
    const { live } = route;
    return live ? bucketsOf(plan, live.generation).map((index) => live.at(index)) : [];
  }
  const buckets: BucketRef[] = [];
  const queue = new PartQueue(plan, undefined);
  for (;;) {
    const parts = await queue.peek(WAVE_BUCKETS_MAX);
    if (parts.length === 0) return buckets;
    for (const part of parts) buckets.push(...part.buckets);
    queue.drop(parts.length);
  }
}

export class TreeViews {
  /** Whether a wave is read in the shared room. Its reader must then not wait for a user while it has one. */
  readonly takesRoom: boolean;
  readonly #waves: BucketRef[][] = [];
  readonly #kept = new Map<number, BucketWave>();
  /** The waves that have given something. */
  readonly #begun = new Set<number>();
  readonly #opener: WaveOpener;
  readonly #runsAgeMs: number;

  private constructor(
    private readonly plan: PlannedScan,
    ranges: readonly KeyRange[],
    buckets: readonly BucketRef[],
    isLong: boolean,
  ) {
    this.takesRoom = !isLong && buckets.length > FEW_BUCKETS_MAX;
    const size = this.takesRoom ? WAVE_BUCKETS_MAX : LONG_WAVE_BUCKETS_MAX;
    for (let at = 0; at === 0 || at < buckets.length; at += size) this.#waves.push(buckets.slice(at, at + size));
    this.#opener = new WaveOpener(plan, ranges);
    this.#runsAgeMs = Math.min(RUNS_AGE_MS_MAX, plan.table.context.tuning.graceMs * RUNS_AGE_SHARE_OF_GRACE);
  }

  /** A scan that `isLong` gives more rows in order than one round holds. */
  static async open(
    plan: PlannedScan,
    ranges: readonly KeyRange[],
    isLong: boolean,
  ): Promise<TreeViews | typeof STALE_STATE> {
    const { table, state } = plan;
    const buckets = await listBuckets(plan);
    const views = new TreeViews(plan, ranges, buckets, isLong);
    const first = buckets.length <= FEW_BUCKETS_MAX ? buckets : [];
    const proving = table.routes(state).proofs.prove(first.map(({ headKey }) => headKey));
    const freshening = first.map(({ actor }) => actor.freshenRuns(views.#runsAgeMs));
    const [{ current, heads }] = await Promise.all([proving, ...freshening]);
    if (!state.hasSameLayoutAs(await table.actor.observe(current))) return STALE_STATE;
    if (first !== buckets) return views;
    views.#kept.set(0, await views.#view(first, first.map(({ headKey }) => heads.get(headKey)!)));
    return views;
  }

  get waveCount(): number {
    return this.#waves.length;
  }

  /** A few buckets, to estimate by. Of many they are the last, since the first partitions may be the oldest. */
  async sample(): Promise<BucketWave["views"]> {
    const last = this.#waves.at(-1)!.slice(-SAMPLED_BUCKETS_MAX);
    const wave = this.#kept.get(0) ?? await this.#open(last, this.#runsAgeMs);
    return wave.views.slice(0, SAMPLED_BUCKETS_MAX);
  }

  /**
   * Reads one wave. It may be opened on runs that another instance has since replaced and swept. If it has given nothing
   * yet, it is then opened once more.
   */
  async *read<T>(nth: number, read: (wave: BucketWave) => AsyncIterable<T>): AsyncGenerator<T> {
    const { table: { context: { rooms } }, signal } = this.plan;
    const bytes = this.#waves[nth].length * BUCKET_BYTES;
    using _room = this.takesRoom ? await rooms.waves.enter(bytes, undefined, signal) : undefined;
    try {
      for await (const item of read(await this.#take(nth, this.#runsAgeMs))) {
        this.#begun.add(nth);
        yield item;
      }
    } catch (error) {
      if (this.#begun.has(nth) || !(error instanceof Swept)) throw error;
      this.#kept.delete(nth);
      yield* read(await this.#take(nth, 0));
    }
  }

  async #take(nth: number, runsAgeMs: number): Promise<BucketWave> {
    const wave = this.#kept.get(nth) ?? await this.#open(this.#waves[nth], runsAgeMs);
    this.#kept.set(nth, wave);
    return wave;
  }

  async #open(buckets: readonly BucketRef[], runsAgeMs: number): Promise<BucketWave> {
    const { table, state } = this.plan;
    const reading = headsAt(table, state, state.current.layout, buckets);
    const [heads] = await Promise.all([reading, ...buckets.map(({ actor }) => actor.freshenRuns(runsAgeMs))]);
    return this.#view(buckets, heads);
  }

  async #view(buckets: readonly BucketRef[], heads: readonly KvEntry[]): Promise<BucketWave> {
    const { table, state, columns } = this.plan;
    const opened = await allOf(buckets.map((bucket, nth) => this.#opener.open(bucket, heads[nth])));
    const views = opened.flatMap((view, nth) => view ? [{ ...view, bucket: buckets[nth] }] : []);
    // Rows from past a head may be of a schema that was not there when the head was read.
    const known = table.actor.cached;
    const isKnown = known?.keys === state.keys && !views.some(({ isAhead }) => isAhead);
    const { codecs } = isKnown ? known : (await recheck(table, state)).state;
    return { views, decoder: codecs.decoderOf(columns) };
  }
}
