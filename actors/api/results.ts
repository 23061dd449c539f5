// From what the engine says of a write to what a TypeScript caller is told.
import { toRow } from "../read/single_gets.ts";
import type { Committed, StepWritten } from "../write/atomic/commit.ts";
import type { AtomicResult, StepResult } from "./atomic_types.ts";

/** It keeps any other fields, such as a plain write's `duplicate`. */
export function withRowsDecoded<T extends StepWritten>(written: T): Omit<T, "returned"> & Pick<StepResult, "returned"> {
  const { returned, ...rest } = written;
  return returned ? { ...rest, returned: returned.values.map((value) => toRow(returned.state, value)) } : rest;
}

export function toAtomicResult(committed: Committed): AtomicResult {
  return committed.ok ? { ...committed, results: committed.results.map(withRowsDecoded) } : committed;
}
