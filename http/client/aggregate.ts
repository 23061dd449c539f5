// An aggregate, as one request.
import type { AggregateOptions } from "../../actors/api/aggregate_types.ts";
import { checkOptionNames } from "../../actors/api/options.ts";
import { checkedSignal } from "../../storage/abort_signal.ts";
import { toTypedJson } from "../wire/typed_json.ts";
import { askingFresh } from "./fresh.ts";
import { type RemoteRow, rowReader } from "./rows.ts";
import type { Ask, Transport } from "./transport.ts";

export async function remoteAggregate(
  transport: Transport,
  path: string,
  options: AggregateOptions,
): Promise<RemoteRow[]> {
  checkOptionNames("aggregate", options);
  const { where, groupBy, select, timeZone, orderBy, limit } = options ?? {};
  const signal = checkedSignal(options?.signal);
  const ask: Ask = {
    method: "POST",
    path,
    query: { typed: true },
    body: toTypedJson({ where, groupBy, select, timeZone, orderBy, limit }),
    repeat: "always",
    // The whole table may be read before there is anything to send.
    extraMs: Infinity,
    signal,
  };
  const { columns, rows } = await transport.json<{ columns: Record<string, string>; rows: RemoteRow[] }>(
    askingFresh(ask, options),
  );
  return rows.map(rowReader(columns));
}
