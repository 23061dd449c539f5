// The pure router of a bulk write: from a plan and a row to the row's partition and bucket.
import { invalid } from "../../storage/errors.ts";
import { bindRows } from "../../storage/schema/bind.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import type { PartitionId } from "../metadata/partitions.ts";
import { TableCodecs } from "../metadata/table_state.ts";
import { assignByHash, primaryKeys } from "../router/assigners.ts";
import { allRows, Paths } from "../router/paths.ts";
import type { Call } from "../tablet/share.ts";
import type { BulkPlan } from "./plan.ts";
import { checkPlan, partitionsOf } from "./shapes.ts";

/** Rows of one bucket. `partition` is an index into the plan's. */
export interface Routed {
  readonly partition: number;
  readonly bucket: number;
  readonly rows: readonly number[];
}

export class PlanRouter {
  readonly #paths: Paths<PartitionId & { index: number | undefined }>;

  constructor(private readonly plan: BulkPlan, readonly codecs: TableCodecs) {
    const { metadata } = codecs;
    const indexes = new Map(partitionsOf(metadata, plan).map(({ key }, at) => [key, at]));
    this.#paths = new Paths(metadata, metadata.defaultSpec, (id) => ({ ...id, index: indexes.get(id.key) }));
  }

  route(call: Pick<Call, "rows" | "keys">): Routed[] {
    return this.#paths.split(call.rows, allRows(call.rows.length)).flatMap(([{ index, label }, rows]) => {
      if (index === undefined) {
        const mend = "Include it in the statistics, and plan again.";
        throw invalid(`Cannot route a row: its partition ${label} is not in the plan. ${mend}`, { row: rows[0] });
      }
      return assignByHash(this.codecs, call, rows, this.plan.partitions[index].buckets)
        .map(([bucket, rows]) => ({ partition: index, bucket, rows }));
    });
  }
}

const routers = new WeakMap<BulkPlan, PlanRouter>();

function routerOf(plan: BulkPlan): PlanRouter {
  const checked = checkPlan(plan);
  let metadata: TableMetadata;
  try {
    metadata = TableMetadata.fromJSON(structuredClone(checked.routing));
  } catch {
    throw invalid("Cannot use the plan: its routing is damaged. Pass what planBulk returned, unchanged.");
  }
  return new PlanRouter(checked, new TableCodecs(metadata));
}

/** Where a row of a bulk write goes, for the caller's shuffle. It does no I/O, and needs only the row's key. */
export function bucketOf(
  plan: BulkPlan,
  row: object,
): { partition: Readonly<Record<string, unknown>>; bucket: number } {
  const router = routers.get(plan) ?? routerOf(plan);
  routers.set(plan, router);
  const rows = bindRows(router.codecs.metadata, "key", [row]);
  const [{ partition, bucket }] = router.route({ rows, keys: primaryKeys(router.codecs, rows) });
  return { partition: plan.partitions[partition].partition, bucket };
}
