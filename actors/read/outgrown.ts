// A scan keeps the column types that it began with, and reads each bucket as of when it comes to it. If a column is
// widened meanwhile, it may meet a value that its type cannot hold, which Arrow or a sum would cut short without a word.
import { expired } from "../../storage/errors.ts";
import type { Batch, Vector } from "../../storage/schema/batch.ts";
import { integerRange } from "../../storage/schema/numbers.ts";
import type { Cell, Integer } from "../../storage/schema/types.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { spelling } from "../../storage/table/widening_rules.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { Scan } from "./scan.ts";

function holdsAll({ type, nullable, cells }: Vector): boolean {
  const [min, max] = type.kind === "int32" || type.kind === "decimal" ? integerRange(type) : [];
  const holds = (cell: Cell): boolean => {
    if (cell === null) return nullable !== false;
    if (type.kind === "float32") return Object.is(Math.fround(cell as number), cell);
    return min === undefined || ((cell as Integer) >= min && (cell as Integer) <= max!);
  };
  return Array.prototype.every.call(cells, holds);
}

/** The same scan, which is `cursor_expired` at such a value. The actor has seen every schema that a batch's rows have. */
export function untilOutgrown(actor: TableActor, scan: Scan): Scan {
  async function* batches(): AsyncGenerator<Batch> {
    for await (const batch of scan.batches) {
      const metadata = actor.cached?.metadata;
      for (const [at, column] of metadata?.data.widened ? scan.columns.entries() : []) {
        // One that has been dropped may have been widened first.
        const present = metadata!.columns[metadata!.indexOfId(column.id)];
        if (present === column || (present && spelling(present) === spelling(column))) continue;
        if (holdsAll(batch.vectors[at])) continue;
        throw expired(`column ${show(column.name)} was widened while it was being read`, "Start the scan again.");
      }
      yield batch;
    }
  }
  return { ...scan, batches: batches() };
}
