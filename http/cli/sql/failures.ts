// What DuckDB's errors mean, and how they are put to the user.
import { FreshetError, invalid, tooLarge } from "../../../storage/errors.ts";
import { UsageError } from "../../flags.ts";

/** The table that DuckDB could not find, as the query spells it, if that is what the error is about. */
export function missingTable(error: unknown): string | undefined {
  return /^Catalog Error: Table with name (.+?) does not exist!/s.exec((error as Error).message)?.[1];
}

export function notAQuery(): FreshetError {
  return invalid(
    "Cannot run this statement: sql runs only queries, such as SELECT. Nothing was written to Freshet. " +
      "To change a table, use freshet import, create, alter or drop.",
  );
}

/** One of DuckDB's errors, with the mend where the command has one. Any other error is returned as it is. */
export function explained(error: unknown): unknown {
  if (error instanceof FreshetError || !(error instanceof Error)) return error;
  const { message } = error;
  const [firstLine] = message.split("\n");
  if (firstLine.endsWith("No statement to prepare!")) return new UsageError("The query is empty.");
  if (firstLine.endsWith("Cannot prepare multiple statements at once!")) {
    return invalid("Cannot run several statements, and ran none. Give one query; WITH can name its steps.");
  }
  // A write that the plan did not show has met one of the views.
  if (/^Catalog Error: \S+ is not an table$/.test(firstLine)) return notAQuery();
  if (firstLine.startsWith("Out of Memory Error")) return tooLarge(`${firstLine}\nAllow more with --memory.`);
  if (/^INSTALL \w+;$/m.test(message)) {
    return invalid(`${firstLine}\nsql loads no extensions but those built into DuckDB.`);
  }
  if (firstLine.endsWith('syntax error at or near "-"')) {
    return invalid(`${message}\nA name with - in it needs double quotes, as in "page-views".`);
  }
  return /^[\w ]+ Error: /.test(firstLine) ? invalid(message) : error;
}
