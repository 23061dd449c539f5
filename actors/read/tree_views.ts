// Opens the buckets that a scan by an index, or in the order of the primary key, must merge: those of all its partitions.
// One proof shows that the table's state is current and gives their heads, as it does for a lookup.
import type { RowDecoder } from "../../storage/codec/rows.ts";
import type { KeyRange } from "../../storage/codec/sort_keys.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { allOf } from "../../storage/map_concurrently.ts";
import type { OrderedView } from "../bucket/bucket.ts";
import { STALE_STATE } from "../metadata/staleness.ts";
import type { BucketRef } from "../router/residents.ts";
import { headsAt, recheck } from "./long_read.ts";
import { bucketsOf, PartQueue } from "./scan_parts.ts";
import type { PlannedScan } from "./scan_plan.ts";
import { WaveOpener } from "./wave_opener.ts";

/** So many buckets are merged at once. A scan of more takes them in waves. */
const WAVE_BUCKETS_MAX = 512;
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
  for (let parts; (parts = await queue.peek(WAVE_BUCKETS_MAX)).length > 0; queue.drop(parts.length)) {
    for (const part of parts) buckets.push(...part.buckets);
  }
  return buckets;
}

export class TreeViews {
  readonly #waves: BucketRef[][] = [];
  /** Those that are open, by their number. */
  readonly #opened = new Map<number, BucketWave>();
  #opener: WaveOpener;
  #keepsWaves = false;

  private constructor(private readonly plan: PlannedScan, private readonly ranges: readonly KeyRange[]) {
    this.#opener = new WaveOpener(plan, ranges);
  }

  /** It opens the first wave, unless it finds the plan's state stale. */
  static async open(plan: PlannedScan, ranges: readonly KeyRange[]): Promise<TreeViews | typeof STALE_STATE> {
    const { table, state, table: { context: { tuning } } } = plan;
    const views = new TreeViews(plan, ranges);
    const buckets = await listBuckets(plan);
    do views.#waves.push(buckets.splice(0, WAVE_BUCKETS_MAX)); while (buckets.length > 0);
    const [first] = views.#waves;
    const ageMs = Math.min(RUNS_AGE_MS_MAX, tuning.graceMs * RUNS_AGE_SHARE_OF_GRACE);
    const proving = table.routes(state).proofs.prove(first.map(({ headKey }) => headKey));
    const [{ current, heads }] = await Promise.all([proving, ...first.map(({ actor }) => actor.freshenRuns(ageMs))]);
    if (!state.hasSameLayoutAs(await table.actor.observe(current))) return STALE_STATE;
    views.#opened.set(0, await views.#view(first, first.map(({ headKey }) => heads.get(headKey)!)));
    return views;
  }

  get waveCount(): number {
    return this.#waves.length;
  }

  /** The wave that it was opened with, until that is taken. */
  get first(): BucketWave | undefined {
    return this.#opened.get(0);
  }

  /** From now on each wave stays as it was first opened, for a scan that comes back to it. */
  keepWaves(): void {
    this.#keepsWaves = true;
  }

  /** A wave as it is open, or else on the newest runs. Unless waves are kept, the caller must have let go of the last. */
  async take(nth: number): Promise<BucketWave> {
    const wave = this.#opened.get(nth) ?? await this.#open(nth);
    if (this.#keepsWaves) this.#opened.set(nth, wave);
    else this.#opened.clear();
    return wave;
  }

  /** For a wave whose runs have been swept. */
  forget(nth: number): void {
    this.#opened.delete(nth);
  }

  async #open(nth: number): Promise<BucketWave> {
    if (!this.#keepsWaves) this.#opener = new WaveOpener(this.plan, this.ranges);
    const { table, state } = this.plan;
    const buckets = this.#waves[nth];
    const reading = headsAt(table, state, state.current.layout, buckets);
    const [heads] = await Promise.all([reading, ...buckets.map(({ actor }) => actor.freshenRuns(0))]);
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
