// Checks that rescales and bulk writes share.
import { invalid } from "../../storage/errors.ts";
import { PARTITION_BUCKETS_MAX } from "../../storage/limits.ts";
import { viewRefusal } from "../../storage/merge/merge.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { z } from "../../storage/schema/zod.ts";
import type { TableState } from "../metadata/table_state.ts";

export const bucketsShape: z.ZodNumber = z.number().int().min(1).max(PARTITION_BUCKETS_MAX);

export function checkShape<T>(shape: z.ZodType<T>, value: unknown, action: string, mend: string): T {
  const result = shape.safeParse(value);
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  throw invalid(`Cannot ${action}: ${path.length > 0 ? `${path.join(".")}: ` : ""}${message}. ${mend}`);
}

export function checkBuckets(value: unknown, action: string): number {
  return checkShape(bucketsShape, value, `${action} to ${show(value)} buckets`, `Use 1 to ${PARTITION_BUCKETS_MAX}.`);
}

/** Refuses a table that the bulk path cannot serve. */
export function checkBulkWritable(state: TableState, action: string): void {
  const refusal = viewRefusal(state.metadata);
  if (refusal !== undefined) throw invalid(`Cannot ${action} ${state.metadata.name}: ${refusal}.`);
  checkKeyed(state, action);
}

/** Refuses a log. */
export function checkKeyed({ keyed, metadata }: TableState, action: string): void {
  if (!keyed) throw invalid(`Cannot ${action} ${metadata.name}: it is a log table, and this needs a primary key.`);
}
