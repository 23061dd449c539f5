// A row token's cursors and page tokens. A plain one may hold another row's key, and a forged one could count the rows
// between two keys, so the token is given only sealed ones. The engine's errors quote a place that they cannot read, so
// what is unsealed goes on only if it is of the right kind.
import { isSealed } from "../../storage/codec/sealed.ts";
import { expired, invalid } from "../../storage/errors.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import { parseCursor } from "./cursor.ts";

function opened({ sealer }: RowScope, sealed: string, mend?: string): string {
  const text = sealer.open(sealed);
  if (text !== undefined) return text;
  throw expired("that place was not given to a token with this where, for this table", mend);
}

/** A `from` as the feed takes it. A plain cursor will do if it only names the end of a commit. */
export function openCursor<T extends string | undefined>(scope: RowScope, from: T): T | string {
  if (isSealed(from)) {
    const text = opened(scope, from);
    if (parseCursor(text)) return text;
    throw invalid("Cannot read changes from a scan's `next`. Pass the `cursor` of a page of changes.");
  }
  const plain = parseCursor(from);
  if (!plain) return from;
  const { snapshot, read, notBefore, cold, generation } = plain;
  if ([snapshot, read, notBefore, cold, generation].every((part) => part === undefined)) return from;
  throw invalid(
    "Cannot read from that cursor with a row token: it is not at the end of a commit. Use one that this token was given.",
  );
}

export function openPageToken(scope: RowScope, after: string | null | undefined): string | undefined {
  if (after === undefined || after === null) return undefined;
  const text = isSealed(after) ? opened(scope, after, "Start the scan again.") : undefined;
  if (text !== undefined && !parseCursor(text)) return text;
  throw invalid("Cannot scan after that page with a row token. Pass a `next` that this token was given, unchanged.");
}
