// Fits many buckets' appends into one KV commit. Small bodies lie in their entries while there is room. The others go to
// one stage for each table, which is written ahead only if the commit cannot hold it.
import { assert, tooLarge } from "../../../storage/errors.ts";
import { type Blobs, Stage } from "../../../storage/kv/blobs.ts";
import { type Commit, CommitSize, VALUE_BYTES_MAX } from "../../../storage/kv/commit.ts";
import { KIB } from "../../../storage/limits.ts";
import { allOf } from "../../../storage/map_concurrently.ts";
import type { SharedCommit } from "../../wal/append.ts";

/** The rest of a commit is left for its heads and feed items. */
const ALL_INLINE_BYTES_MAX = 320 * KIB;

export interface Publishing extends Commit {
  readonly stage: Stage;
}

export class CommitBodies implements SharedCommit {
  #inlineBytes = 0;
  /** By key space. A bucket that has outlived its table's cached state has another `Blobs` for the same one. */
  readonly #stages = new Map<string, Stage>();

  constructor(readonly spansTables: boolean) {}

  takesInline(bytes: number): boolean {
    const fits = this.#inlineBytes + bytes <= ALL_INLINE_BYTES_MAX;
    if (fits) this.#inlineBytes += bytes;
    return fits;
  }

  stageOf(blobs: Blobs): Stage {
    const { space } = blobs.keys;
    if (!this.#stages.has(space)) this.#stages.set(space, new Stage(blobs));
    return this.#stages.get(space)!;
  }

  /** What a commit of those appends must include to publish the stages. One that has a check has been written ahead. */
  async publishing(appends: readonly Commit[]): Promise<Publishing[]> {
    checkFeedValues(appends);
    if (this.#stages.size === 0) return [];
    const stages = [...this.#stages.values()];
    const publish = (): Promise<Publishing[]> =>
      allOf(stages.map(async (stage) => ({ ...await stage.publishing(), stage })));
    const whole = await publish();
    if (fit([...appends, ...whole])) return whole;
    await allOf(stages.map((stage) => stage.spill()));
    assert(fit(appends), "the entries and heads of an atomic commit do not fit in one");
    return await publish();
  }
}

function fit(commits: readonly Commit[]): boolean {
  return !commits.reduce((size, commit) => size.addCommit(commit), new CommitSize()).full;
}

/** A commit has one feed key in each table, whose value names every partition that it wrote to. */
function checkFeedValues(appends: readonly Commit[]): void {
  const bytesByTable = new Map<unknown, number>();
  for (const { stamped } of appends) {
    if (!stamped) continue;
    const [, space] = stamped.prefix;
    const bytes = (bytesByTable.get(space) ?? 0) + stamped.value.length;
    bytesByTable.set(space, bytes);
    if (bytes <= VALUE_BYTES_MAX) continue;
    throw tooLarge("Cannot commit to so many partitions with such long values at once. Split the commit.");
  }
}
