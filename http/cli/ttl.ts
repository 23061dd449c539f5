// A table's `ttl` at a shell: the flags that set it, and how it is shown.
import type { TtlDefinition } from "../../storage/schema/definition_types.ts";
import { type Flags, UsageError } from "../flags.ts";
import { type Arguments, quoted, splitAt } from "./command.ts";

export const TTL_FLAGS: Flags = {
  "ttl": { value: "COLUMN=TIME", help: "rows expire that long after a date or timestamp column, as in seen=30m" },
  "archive": { help: "expired rows stay in the lake and in views" },
};

/** What `--ttl` says. */
export function flaggedTtl(args: Arguments): TtlDefinition | undefined {
  const text = args.text("ttl");
  if (text === undefined) return undefined;
  const [column, after] = splitAt(text, text.lastIndexOf("="));
  if (column && after) return { column, after };
  throw new UsageError(`--ttl needs a column and a time, as in seen=30m, not ${quoted(text)}.`);
}

export function needsTtl(flag: string): UsageError {
  return new UsageError(`--${flag} says what becomes of rows that expire. Say when they do, as in --ttl seen=30m.`);
}

export function ttlText({ column, after, archive }: TtlDefinition): string {
  return `${after} after ${column}${archive ? ", then kept in the lake and in views" : ""}`;
}
