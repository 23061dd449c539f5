// A rollup's batch: one upsert for each row that its source gained. What the source lost is only counted.
import { rollupMapper } from "../../storage/query/rollup_mapping.ts";
import type { Batch } from "../../storage/schema/batch.ts";
import type { Cell } from "../../storage/schema/types.ts";
import { isNarrower } from "../../storage/views/widening.ts";
import { changesIn, type FeedPage } from "../feed/page.ts";
import { widenDependent } from "../metadata/dependents_widening.ts";
import { noSuchTable } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { toBatch } from "../read/columns.ts";
import { Op } from "../tablet/changelog.ts";
import { sift } from "../write/sift.ts";
import {
  type BatchDraft,
  Feeder,
  type FeederJob,
  type FeedStretch,
  PAGE_CHANGES_MAX,
  type ReadyBatch,
} from "./feeder.ts";
import type { FeederRecord } from "./progress.ts";

/** These are the log's own ops. A row that expires is no delete that the rollup misses: outlasting that is what it is for. */
const OPS_OF_IMAGE = { after: [Op.insert, Op.upsert], before: [Op.delete] } as Record<"after" | "before", number[]>;

/**
 * The rows that the pages add to their table, or those that they delete, as the columns of `source`. The columns that
 * were not read are empty.
 */
function rowsIn(source: TableState, pages: readonly FeedPage[], image: "after" | "before"): Batch {
  const { columns } = source.metadata;
  const cells = columns.map((): Cell[] => []);
  let length = 0;
  for (const page of pages) {
    const indexes = page.columns.map(({ id }) => source.metadata.indexOfId(id));
    for (const segment of page.segments) {
      if (segment.kind !== "rows" || !segment[image]) continue;
      const { vectors } = segment[image];
      const ops = segment.storedOps ?? segment.ops;
      for (let row = 0; row < segment.length; row++) {
        if (ops && !OPS_OF_IMAGE[image].includes(ops[row])) continue;
        indexes.forEach((index, place) => cells[index].push(vectors[place].cells[row]));
        length++;
      }
    }
  }
  return toBatch(columns, length, cells);
}

function resetsIn(pages: readonly FeedPage[]): number {
  return pages.flatMap(({ segments }) => segments).filter((one) => one.kind === "reset" && !one.expiry).length;
}

export class Rollup extends Feeder {
  protected override firstRecord(): Pick<FeederRecord, "skipped"> {
    return { skipped: 0 };
  }

  protected override newDraft(): BatchDraft {
    const pages: FeedPage[] = [];
    return {
      add: (page) => void pages.push(page),
      finish: (record) => this.#batchOf(pages, record),
      [Symbol.dispose]() {},
    };
  }

  protected override async gather({ record }: FeederJob, draft: BatchDraft): Promise<FeedStretch> {
    const page = await this.read(record.from, PAGE_CHANGES_MAX);
    await draft.add(page);
    return { count: changesIn(page), to: page.cursor, caughtUp: page.caughtUp };
  }

  async #batchOf(pages: readonly FeedPage[], record: FeederRecord): Promise<ReadyBatch> {
    const source = await this.source.actor.state();
    const known = await this.target.actor.state();
    if (known.metadata.rollup && isNarrower(known.metadata, source.metadata)) {
      await widenDependent(this.target.actor, source);
    }
    const state = await this.target.actor.state();
    if (state.keys.space !== this.state.keys.space) throw noSuchTable(this.target.name);
    const map = rollupMapper(state.metadata, source.metadata);
    const { rows, refused } = sift(this.target, state, "upsert", map(rowsIn(source, pages, "after")));
    const deletes = (record.ignored?.deletes ?? 0) + map(rowsIn(source, pages, "before")).length;
    const resets = (record.ignored?.resets ?? 0) + resetsIn(pages);
    return {
      rows,
      request: () => ({ op: "upsert", anyRows: true, lenient: true, namedBy: state }),
      closing: (skipped) => ({
        skipped: record.skipped + refused.length + skipped,
        ignored: deletes + resets > 0 ? { deletes, resets } : undefined,
      }),
    };
  }
}
