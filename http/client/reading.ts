// The options that say how a source is read, as query parameters.
import { checkOptions } from "../../storage/formats/options.ts";
import type { SourceOptions } from "../../storage/formats/source_types.ts";
import type { Ask } from "./transport.ts";

export function readingQuery(options: SourceOptions): Ask["query"] {
  checkOptions(options);
  const { rename, nulls, header } = options;
  const { ignoreUnknown, decimal, dateOrder, separator, encoding, skipLines, quote, escape, rowsAt, epoch, sheet } =
    options;
  const plain = {
    ignoreUnknown,
    decimal,
    dateOrder,
    separator,
    encoding,
    skipLines,
    quote,
    escape,
    rowsAt,
    epoch,
    sheet,
  };
  return {
    ...plain,
    rename: rename && JSON.stringify(rename),
    nulls: nulls && JSON.stringify(nulls),
    header: header === undefined ? undefined : JSON.stringify(header),
  };
}
