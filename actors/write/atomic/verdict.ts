// What can become of an atomic commit.
import type { Route } from "../../router/routes.ts";
import type { StepOutcome } from "../../tablet/outcomes.ts";
import type { Duplicate, ShareResult } from "../../tablet/share.ts";

export type Verdict =
  /** It has an outcome for each share that writes. */
  | { readonly kind: "made"; readonly shares: readonly StepOutcome[] }
  | { readonly kind: "repeat"; readonly marks: readonly Duplicate[] }
  | { readonly kind: "unmet"; readonly step: number; readonly row: number }
  | { readonly kind: "failed"; readonly error: unknown }
  /** It would be made, if these partitions existed. */
  | { readonly kind: "lacks"; readonly partitions: readonly Route[] };

/** For a commit whose key has left marks, given what each of them says. */
export function repeatOf(marks: readonly ShareResult[]): Verdict {
  return marks.find((mark) => mark.kind === "failed") ?? { kind: "repeat", marks: marks as Duplicate[] };
}
