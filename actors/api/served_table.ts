// What the HTTP API may ask of a table for any caller. A row token gets a `ScopedTable`, and others the table itself.
import type { Consumers } from "../feed/consumers.ts";
import type { EmbeddedTable } from "./table.ts";

export interface ServedTable extends
  Pick<
    EmbeddedTable,
    | "name"
    | "catchUp"
    | "withState"
    | "refreshIfRounding"
    | "describe"
    | "write"
    | "writeStored"
    | "deleteWhere"
    | "lookup"
    | "openScan"
    | "explain"
    | "aggregateBatches"
    | "readChanges"
    | "dropConsumer"
    | "syncGroup"
    | "readGroup"
    | "dropGroup"
  > {
  readonly consumers: Pick<Consumers, "acquire" | "renew" | "ack" | "release">;
}
