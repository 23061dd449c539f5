// What DuckDB's errors mean, and how they are put to the user.
import { FreshetError, invalid, tooLarge } from "../../../storage/errors.ts";

/** The table that DuckDB could not find, as the query spells it, if that is what the error is about. */
export function missingTable(error: unknown): string | undefined {
  return /^Catalog Error: Table with name (.+?) does not exist!/s.exec((error as Error).message)?.[1];
}

export function notAQuery(query: string): FreshetError {
  // DuckDB makes several statements of a PIVOT that must find its own columns, and does not show what they are.
  const pivotMend = /\bpivot(_wider)?\b/i.test(query)
    ? " A PIVOT must list its values, as in ON year IN (2023, 2024); SELECT DISTINCT finds them."
    : "";
  return invalid(
    `Cannot run this: sql runs only queries, such as SELECT, and one at a time. Nothing was written.${pivotMend} ` +
      "To save a result, name a file after the query. To change a table, use freshet import, create, alter or drop.",
  );
}

/** One of DuckDB's errors, with the mend where the command has one. Any other error is returned as it is. */
export function explained(error: unknown): unknown {
  if (error instanceof FreshetError || !(error instanceof Error)) return error;
  const { message } = error;
  const [firstLine] = message.split("\n");
  if (firstLine.startsWith("Out of Memory Error")) return tooLarge(`${firstLine}\nAllow more with --memory.`);
  if (/^INSTALL \w+;$/m.test(message)) {
    return invalid(`${firstLine}\nsql loads no extensions but those built into DuckDB.`);
  }
  if (firstLine.endsWith('syntax error at or near "-"')) {
    return invalid(`${message}\nA name with - in it needs double quotes, as in "page-views".`);
  }
  return /^[\w ]+ Error: /.test(firstLine) ? invalid(message) : error;
}
