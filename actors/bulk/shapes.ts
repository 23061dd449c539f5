// Plans and messages come back from other processes, so they are checked before they are believed.
import { conflict, invalid } from "../../storage/errors.ts";
import { PARTITION_BUCKETS_MAX } from "../../storage/limits.ts";
import { partitionValueReader } from "../../storage/schema/transforms.ts";
import { during, show, showAll } from "../../storage/schema/untrusted.ts";
import { z } from "../../storage/schema/zod.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { bucketsShape, checkBulkWritable, checkShape } from "../layout/checks.ts";
import { type PartitionId, partitionId } from "../metadata/partitions.ts";
import type { TableState } from "../metadata/table_state.ts";
import type { BulkMessage, BulkPlan, BulkRequest } from "./plan.ts";

const count = z.number().int().nonnegative();
const buckets = bucketsShape;
const id = z.string().regex(/^[\w-]{12,24}$/);
const mode = z.enum(["append", "overwrite"]);
const values = z.custom<Record<string, unknown>>((value) => typeof value === "object" && value !== null);
const blob = z.object({ id, chunks: count.min(1) });

const stagedShape = z.object({
  /** Newest first. */
  runs: z.array(blob.extend({ root: count, pairs: count, bytes: count })),
  /** How many live rows it adds. */
  rows: z.number().int(),
  entries: z.array(z.object({ blob, count, bytes: count, plainBytes: count })),
});

const requestShape = z.strictObject({
  mode: mode.optional(),
  statistics: z.array(z.object({ partition: values, rows: count, bytes: z.number().nonnegative() })),
  buckets: buckets.optional(),
});

const planShape = z.object({
  id,
  tableId: id,
  mode,
  partitions: z.array(
    z.object({ partition: values, buckets, baseline: z.object({ generation: id.nullable(), writes: count }) }),
  ),
  routing: z.unknown(),
});

const messagesShape = z.array(z.object({
  plan: id,
  writer: id.length(12),
  rows: count,
  buckets: z.array(z.object({ partition: count, bucket: count, buckets, staged: stagedShape })),
}));

export function checkRequest(request: unknown): BulkRequest {
  return checkShape(requestShape, request, "plan a bulk write", "Send {mode, statistics: [{partition, rows, bytes}]}.");
}

export function checkLoad(options: Omit<BulkRequest, "statistics">, table: string): void {
  const mend = `A mode is "append" or "overwrite", and buckets are 1 to ${PARTITION_BUCKETS_MAX}.`;
  checkShape(requestShape, { ...options, statistics: [] }, `load ${table}`, mend);
}

export function checkPlan(plan: unknown): BulkPlan {
  return checkShape(planShape, plan, "use the plan", "Pass what planBulk returned, unchanged.");
}

export function checkMessages(messages: unknown): readonly BulkMessage[] {
  const action = "commit the messages";
  const mend = "Pass a list of what prepareCommit returned, unchanged.";
  const all = checkShape(messagesShape, messages, action, mend);
  for (const { writer, buckets } of all) {
    const blobs = buckets.flatMap(({ staged }) => [...staged.runs, ...staged.entries.map((entry) => entry.blob)]);
    if (blobs.some(({ id }) => !id.startsWith(writer))) {
      throw invalid(`Cannot ${action}: one names another's data. ${mend}`);
    }
  }
  return all;
}

/** `names` are what `values` calls the partition fields, in their order. Default: their present names. */
export function partitionWith(
  { defaultSpec }: TableMetadata,
  values: Readonly<Record<string, unknown>>,
  names: readonly string[] = defaultSpec.fields.map(({ name }) => name),
): PartitionId {
  if (Object.keys(values).length !== names.length || names.some((name) => !Object.hasOwn(values, name))) {
    const wanted = names.length === 0
      ? "the table has no partition fields. Give {}"
      : `give a value for each of ${showAll(names)}`;
    throw invalid(`Cannot use a partition with the fields ${showAll(Object.keys(values))}: ${wanted}.`);
  }
  const cells = defaultSpec.fields.map(({ transform, sourceType }, at) => {
    try {
      if (values[names[at]] === null) throw invalid("a key column is never null. Give its value.");
      return partitionValueReader(transform, sourceType)(values[names[at]]);
    } catch (error) {
      throw during(`use the partition field ${show(names[at])}`, error);
    }
  });
  return partitionId(defaultSpec, cells);
}

/** A plan names its partitions as the table did when it was made, and columns may have been renamed since. */
export function partitionsOf(metadata: TableMetadata, { routing, partitions }: BulkPlan): PartitionId[] {
  const fields = z.array(z.object({ name: z.string() })).length(metadata.defaultSpec.fields.length);
  const shape = z.object({ routing: z.object({ specs: z.tuple([z.object({ fields })]) }) });
  const [spec] =
    checkShape(shape, { routing }, "use the plan", "Pass what planBulk returned, unchanged.").routing.specs;
  const names = spec.fields.map(({ name }) => name);
  return partitions.map(({ partition }) => partitionWith(metadata, partition, names));
}

/** The partitions of a plan, provided that it is this table's. */
export function plannedPartitions(state: TableState, plan: BulkPlan): PartitionId[] {
  checkBulkWritable(state, "bulk write to");
  if (plan.tableId !== state.current.id) {
    throw invalid(`Cannot use the plan on ${state.metadata.name}: it was made for another table. Plan again.`);
  }
  const ids = partitionsOf(state.metadata, plan);
  if (new Set(ids.map(({ key }) => key)).size === ids.length) return ids;
  throw conflict("bucket_count", "Cannot use the plan: it lists a partition twice. Pass what planBulk returned.");
}
