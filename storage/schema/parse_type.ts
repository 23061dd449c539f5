// The spelling of column types. It uses nothing of Deno.
import { invalid } from "../errors.ts";
import { DECIMAL_PRECISION_MAX } from "./numbers.ts";
import { type ColumnType, TYPE_KINDS } from "./types.ts";
import { show } from "./untrusted.ts";

const PLAIN_KINDS = TYPE_KINDS.filter((kind) => kind !== "decimal");

/** Reads a type as a definition spells it, such as `"decimal(10,2)?"`. */
export function parseType(text: string): { type: ColumnType; nullable: boolean } {
  const nullable = text.endsWith("?");
  const name = nullable ? text.slice(0, -1) : text;
  const kind = PLAIN_KINDS.find((plain) => plain === name);
  if (kind !== undefined) return { type: { kind }, nullable };
  const match = /^decimal\( *(\d+) *, *(\d+) *\)$/.exec(name);
  if (match === null) {
    throw invalid(
      `${show(text)} is not a type. Use ${PLAIN_KINDS.join(", ")} or decimal(p,s), with ? after it if it is nullable.`,
    );
  }
  const precision = Number(match[1]), scale = Number(match[2]);
  if (precision < 1 || precision > DECIMAL_PRECISION_MAX || scale > precision) {
    throw invalid(
      `${show(text)} is not a type. Use 1 to ${DECIMAL_PRECISION_MAX} digits, and no more decimals than that.`,
    );
  }
  return { type: { kind: "decimal", precision, scale }, nullable };
}
