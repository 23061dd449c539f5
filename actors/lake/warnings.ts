// What in a table's definition is sound Iceberg, and still more than some of Iceberg's readers take.
import type { PartitionSpec } from "../../storage/schema/partition_spec.ts";
import type { Column } from "../../storage/schema/types.ts";
import { isFloat } from "../../storage/schema/values.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";

const TIME_TRANSFORMS: readonly string[] = ["year", "month", "day", "hour"];

function listed(named: readonly { name: string }[]): string {
  return named.map(({ name }) => JSON.stringify(name)).join(" and ");
}

function caseWarnings(columns: readonly Column[]): string[] {
  const byLowerCase = Map.groupBy(columns, ({ name }) => name.toLowerCase());
  return [...byLowerCase.values()].filter((alike) => alike.length > 1).map((alike) =>
    `The columns ${listed(alike)} differ only in case. Readers that ignore case refuse the table or rename a column. ` +
    "Rename all but one."
  );
}

function timeWarnings({ fields }: PartitionSpec): string[] {
  const timeFields = fields.filter(({ transform }) => TIME_TRANSFORMS.includes(transform.kind));
  const bySource = Map.groupBy(timeFields, ({ sourceId }) => sourceId);
  return [...bySource.values()].filter((alike) => alike.length > 1).map((alike) =>
    `The partition fields ${listed(alike)} are time transforms of one column, which some readers refuse as ` +
    "redundant. Partition by the finest alone."
  );
}

function floatWarnings({ fields }: PartitionSpec): string[] {
  return fields.filter(({ type }) => isFloat(type)).map((field) =>
    `The partition field ${listed([field])} is a float, which some readers refuse or misread. ` +
    "Partition by a decimal or an integer."
  );
}

/** Former specs count too, since the lake has them for as long as they have partitions. */
export function lakeWarnings({ columns, specs }: TableMetadata): string[] {
  return [...new Set([...caseWarnings(columns), ...specs.flatMap(timeWarnings), ...specs.flatMap(floatWarnings)])];
}
