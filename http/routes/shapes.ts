// The shapes of replies, for the OpenAPI document.
import { z } from "../../storage/schema/zod.ts";
import { STATUS_OF_CODE } from "../wire/errors.ts";

const count = z.int().min(0);
export const anyObject = z.record(z.string(), z.unknown());
export const rowShape = anyObject.meta({ id: "Row", description: "Values by column name." });

export const errorShape = z.object({
  error: z.object({
    code: z.string().describe(`One of ${Object.keys(STATUS_OF_CODE).join(", ")}, or one added later.`),
    message: z.string(),
    details: anyObject,
  }),
}).meta({ id: "Error" });

const partitionName = z.object({ specId: count, values: anyObject });
const lag = z.object({ changes: count, ms: z.number(), more: z.literal(true).optional() }).meta({ id: "Lag" });

export const descriptionShape = z.object({
  definition: anyObject.describe("The definition, with defaults filled in."),
  defaultSpecId: count,
  partitionSpecs: z.array(z.object({ specId: count, fields: z.array(z.object({ fieldId: count, name: z.string() })) })),
  building: z.array(z.string()).optional().describe("On a table with indexes: those that are not in use yet."),
  erasing: z.boolean().optional().describe("Set from an erasure's start until nothing is left of its rows."),
  lake: z.object({
    metadataLocation: z.string().optional(),
    cursor: z.string().optional(),
    completeThrough: z.string().optional(),
    lag,
    error: z.string().optional(),
    warnings: z.array(z.string()).optional().describe("What in the definition some Iceberg readers refuse."),
  }).optional(),
  rollup: z.object({ lag, skipped: count, error: z.string().optional() }).optional(),
  ignored: z.object({ deletes: count, resets: count }).optional()
    .describe("On a rollup: the source's changes that took rows away, which it cannot take out."),
  view: z.object({ lag, error: z.string().optional().describe("Why it cannot become level.") }).optional(),
  dependents: z.array(z.string()).optional().describe("The table's views and rollups that the token names."),
  consumers: z.array(
    z.object({ name: z.string(), cursor: z.string(), active: z.boolean(), lag, expired: z.literal(true).optional() }),
  ).optional(),
  groups: z.array(z.object({ name: z.string(), workers: count, lag, expired: z.literal(true).optional() })).optional(),
}).meta({ id: "Description" });

const coldRows = count.optional().describe(
  "With cold, once retention has trimmed a log: the rows that only its lake has.",
);
const sizes = { rows: count, bytes: count, changes: count, coldRows };
export const statsShape = z.object({
  ...sizes,
  buckets: z.array(z.object({ partition: partitionName, bucket: z.int(), ...sizes })),
});

export const partitionsShape = z.object({
  partitions: z.array(partitionName.extend({ buckets: z.union([count, z.literal("postpone")]) })),
}).meta({ id: "Partitions" });

const writeCounts = { rows: count, changed: count, duplicate: z.boolean() };
const rowOutcomes = {
  unchanged: z.array(count).optional().describe("With if or returning: the indexes of the rows that made no change."),
  returned: z.array(z.union([rowShape, z.null()])).optional()
    .describe("With returning: for each row sent, its key's stored row just after its turn, or null."),
};

const remarkShape = z.object({
  option: z.string(),
  message: z.string(),
  column: z.string().optional(),
  file: z.string().optional(),
}).meta({ id: "Remark" });

export const remarksShape = z.array(remarkShape).optional()
  .describe("What was assumed about the body, or looks wrong in it. Left out if there is nothing to say.");

export const writeResultShape = z.object({ ...writeCounts, ...rowOutcomes, remarks: remarksShape }).meta({
  id: "WriteResult",
});
export const atomicResultShape = z.union([
  z.object({
    ok: z.literal(true),
    duplicate: z.boolean(),
    results: z.array(z.object({ rows: count, changed: count, ...rowOutcomes })).describe("One for each step."),
  }),
  z.object({ ok: z.literal(false), step: count, row: count })
    .describe("Nothing was stored, because that row of that step did not hold."),
]).meta({ id: "AtomicResult" });
export const importResultShape = z.object({ ...writeCounts, rejected: count, remarks: remarksShape });
export const bulkResultShape = z.object({ rows: count, duplicate: z.boolean(), remarks: remarksShape }).meta({
  id: "BulkResult",
});
export const deletedShape = z.object({ changed: count });
export const erasedShape = z.object({ rows: count });
export const doneShape = z.object({ done: z.boolean() });
export const tableNamesShape = z.object({ tables: z.array(z.string()) });

export const changePageShape = z.object({
  changes: z.array(z.object({
    id: z.string(),
    op: z.string().describe("insert, update, upsert, delete, reset, or one added later."),
    before: z.union([rowShape, z.null()]),
    after: z.union([rowShape, z.null()]),
    partition: partitionName,
    bucket: z.int().nullable(),
    offset: count.nullable(),
    time: z.string(),
    snapshot: z.literal(true).optional(),
    expired: z.literal(true).optional().describe("On a delete or a reset that the table's ttl made."),
  })),
  cursor: z.string(),
  caughtUp: z.boolean(),
}).meta({ id: "ChangePage" });
