// What a workload tells the views about their table.
import type { Database } from "../../../actors/api/types.ts";
import type { Replica } from "../../model/feed_rules.ts";
import type { Row } from "../../model/rules.ts";
import type { Columns, ViewQuery } from "../../model/views.ts";
import type { Span } from "../cluster.ts";
import type { Instance } from "../instance.ts";

/** A view with a group for each row. A fresh read of it is a read of the table, which the workload audits as any other. */
export interface Mirror {
  readonly query: ViewQuery;
  /** The rows of the table that the view's stand for. */
  toRows(groups: readonly Row[]): Row[];
  saw(read: Span, rows: Row[], created: Span): void;
}

export interface ViewSource {
  readonly name: string;
  /** Those that views may use, by the model's names for them. */
  readonly columns: Columns;
  /** Those that are short enough for a key, unless the row is a hazard. */
  readonly groupable: string[];
  /** Whether some rows make groups that cannot be stored. */
  readonly hasHazards?: boolean;
  /** Whether a snapshot and the changes after it have every row that a view counts. */
  readonly hasWholeFeed: boolean;
  /** Whether retention takes rows that views go on counting. Only the mirror then knows them all. */
  readonly losesRows?: boolean;
  readonly mirror?: Mirror;
  /** What may happen to the table while a view is at work on it. */
  readonly disturbances: (() => Promise<void>)[];
  write(): Promise<void>;
  /** Takes a backup, and has the views audit the copy. */
  backUp(instance?: Instance): Promise<void>;
  /** Runs `action` while the columns' names stand still. It is given those that are not the model's. */
  withNames<T>(action: (names: Record<string, string>) => Promise<T>): Promise<T>;
  inModelNames(row: Row): Row;
  replica(): Replica;
  /** Takes the hazards out, if the table can lose rows. */
  mend?(rows: readonly Row[]): Promise<void>;
  /** Takes out every row, if the table can lose rows. The workload's audit does not hear of it. */
  empty?(db: Database): Promise<void>;
}
