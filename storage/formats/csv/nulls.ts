// The words that other programs write for null. Only the `nulls` option makes them null: here they are just noticed.
import { showAll } from "../../schema/untrusted.ts";
import type { Remark } from "../source_types.ts";
import { beginsWithDigits } from "./spellings.ts";

// deno-fmt-ignore
const MARKERS = new Set([
  "na", "n/a", "n.a.", "<na>", "nat", "null", "(null)", "nil", "none", "undefined", "missing", "unknown", "\\n",
  "-", "--", "---", "–", "—", ".", "..", "?",
  "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!",
]);
const MARKER_CHARS_MAX = Math.max(...Array.from(MARKERS, (marker) => marker.length));

/** Whether it would mean null among numbers, dates or booleans. */
export function looksNull(text: string): boolean {
  return text.length <= MARKER_CHARS_MAX && !beginsWithDigits(text, 1) && MARKERS.has(text.toLowerCase());
}

/** Whether it would mean null even among text. `NA` is also Namibia, so it counts only if text is quoted, as by R. */
export function looksNullInText(text: string, quotesText: boolean): boolean {
  return text.length <= 4 && (text === "\\N" || text === "NULL" || text === "#N/A" || text === "NA" && quotesText);
}

/** What to set. The marker has no quote or control character, and is shown as it must be typed. */
export function nullsMend(marker: string): string {
  const escapes = marker === "\\N" ? ", and for Postgres's text format set quote=false and the escape option too" : "";
  return `If "${marker}" means null, name it in the nulls option${escapes}.`;
}

/** `outcome` says what became of the columns. */
export function nullsRemark(marker: string, columns: readonly string[], outcome: string): Remark {
  const subject = columns.length === 1 ? `Column ${showAll(columns)} has` : `Columns ${showAll(columns)} have`;
  return { option: "nulls", column: columns[0], message: `${subject} "${marker}", ${outcome}. ${nullsMend(marker)}` };
}
