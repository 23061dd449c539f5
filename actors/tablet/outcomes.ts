// What became of each row of a share, for a call with `if` or `returning`. A mark keeps this, so that a repeat is told
// the same whatever the rows are by then.
import type { ByteString } from "../../storage/byte_string.ts";
import type { ByteReader, ByteWriter } from "../../storage/codec/bytes.ts";
import { tooLarge } from "../../storage/errors.ts";
import { MIB, RETURNED_BYTES_MAX } from "../../storage/limits.ts";

/** Rows are named by their index in the call, and listed in order. */
export interface RowOutcomes {
  readonly unchanged: number[];
  /** With `returning`: each row whose key had a stored row just after its turn, and that row. */
  readonly returned: [row: number, value: ByteString][] | undefined;
}

/** What one bucket did with its share of a step. A plain call is step 0. */
export interface StepOutcome {
  readonly step: number;
  readonly changed: number;
  readonly outcomes: RowOutcomes | undefined;
}

/** Is told how large each returned row is, and throws once they are too much. A row that is decided again counts once. */
export type ReturnedMeter = (row: number, bytes: number) => void;

export function returnedMeter(): ReturnedMeter {
  const byRow: number[] = [];
  let total = 0;
  return (row, bytes) => {
    total += bytes - (byRow[row] ?? 0);
    byRow[row] = bytes;
    if (total <= RETURNED_BYTES_MAX) return;
    const mend = "Send fewer rows a call, or leave out returning.";
    throw tooLarge(`Cannot return more than ${RETURNED_BYTES_MAX / MIB} MiB of rows. ${mend}`);
  };
}

const Kept = { counts: 0, unchanged: 1, returned: 2 } as const;

export function writeStepOutcomes(out: ByteWriter, steps: readonly StepOutcome[]): void {
  out.count(steps.length);
  for (const { step, changed, outcomes } of steps) {
    out.count(step).count(changed).byte(!outcomes ? Kept.counts : outcomes.returned ? Kept.returned : Kept.unchanged);
    if (!outcomes) continue;
    const { unchanged, returned } = outcomes;
    out.count(unchanged.length);
    unchanged.forEach((row, nth) => out.count(row - (unchanged[nth - 1] ?? 0)));
    if (!returned) continue;
    out.count(returned.length);
    for (const [row, value] of returned) out.count(row).sized(value);
  }
}

export function readStepOutcomes(reader: ByteReader): StepOutcome[] {
  return reader.list(() => {
    const [step, changed, kept] = [reader.count(), reader.count(), reader.byte()];
    if (kept === Kept.counts) return { step, changed, outcomes: undefined };
    let row = 0;
    const unchanged = reader.list(() => row += reader.count());
    const readRow = (): [number, ByteString] => [reader.count(), reader.sized()];
    const returned = kept === Kept.returned ? reader.list(readRow) : undefined;
    return { step, changed, outcomes: { unchanged, returned } };
  });
}
