// What a user writes to define or alter a table.

/** How an `aggregate` table combines a column. All but `first_value` and `last_value` skip nulls. */
export type AggregateFunction =
  | "sum"
  | "product"
  | "min"
  | "max"
  | "bool_and"
  | "bool_or"
  | "listagg"
  | "first_value"
  | "first_value_ignore_nulls"
  | "last_value"
  | "last_value_ignore_nulls"
  | { readonly function: "listagg"; readonly delimiter?: string };

/** What happens when a row arrives for a key that exists. */
export type MergeDefinition =
  | { readonly engine: "last_row" }
  | { readonly engine: "first_row" }
  | { readonly engine: "versioned"; readonly column: string }
  | { readonly engine: "versioned"; readonly groups: Readonly<Record<string, readonly string[]>> }
  | { readonly engine: "aggregate"; readonly functions?: Readonly<Record<string, AggregateFunction>> };

/** How the bucket count of a postponed partition is chosen. */
export interface PostponeDefinition {
  /** The bytes that one bucket should hold. Default: 268,435,456. Ignored if `targetRows` is set. */
  readonly targetBytes?: number;
  /** The rows that one bucket should hold. */
  readonly targetRows?: number;
  /** The most buckets that a partition is given. Default: 2,048. */
  readonly maxBuckets?: number;
}

/** Feeds a table from the rows of another. */
export interface RollupDefinition {
  /** The source: a log table or a `first_row` table. */
  readonly from: string;
  /** For each column of this table: a source column, a transform of one such as `"day(at)"`, or a constant. */
  readonly select: Readonly<Record<string, string | number>>;
  /** Conditions that a source row must meet. */
  readonly where?: Readonly<Record<string, unknown>>;
}

/** The aggregate that a view keeps. */
export interface ViewDefinition {
  /** The source: any table but one with `changelog: "wal"`. */
  readonly from: string;
  /** Conditions that a source row must meet. */
  readonly where?: Readonly<Record<string, unknown>>;
  /** The view's key: a list of columns, or an object from a name to a column or a function of one. */
  readonly groupBy?: readonly string[] | Readonly<Record<string, string>>;
  /** From a name to an aggregate function, such as `"sum(amount)"`. */
  readonly select?: Readonly<Record<string, string>>;
  /** The IANA name of the zone in which timestamps are grouped. Default: `"UTC"`. */
  readonly timeZone?: string;
}

/** When rows expire. */
export interface TtlDefinition {
  /** A date or timestamp column. A date counts from its start in UTC, and a row in which it is null never expires. */
  readonly column: string;
  /** How long after that time a row expires, such as `"30m"` or `"7d"`. With `"0s"`, the column is the time itself. */
  readonly after: string;
  /** Expired rows leave KV, and stay in the lake and in views. Default: false. */
  readonly archive?: boolean;
}

/** A table's shape and behaviour. */
export interface TableDefinition {
  /** 1 to 128 of `A-Z a-z 0-9 _ -`. */
  readonly name: string;
  /**
   * Name to type: `boolean`, `int32`, `int64`, `float32`, `float64`, `decimal(p,s)`, `string`, `bytes`, `date`,
   * `timestamp` or `json`, with `?` after it if the column is nullable.
   */
  readonly columns: Readonly<Record<string, string>>;
  /** Columns that are not nullable, float or json. Without it the table is a log. */
  readonly primaryKey?: readonly string[];
  /** Each a column, `year(col)`, `month(col)`, `day(col)`, `hour(col)`, `bucket(16, col)` or `truncate(4, col)`. */
  readonly partitionBy?: readonly string[];
  /** 1 to 4,096 for each partition, or on a primary-key table `"postpone"`. Default: 1. */
  readonly buckets?: number | "postpone";
  /** The columns that are hashed to pick the bucket. Default: the primary key. */
  readonly bucketKey?: readonly string[];
  /** How rows with no bucket key are spread. Default: `"sticky"`. */
  readonly assigner?: "sticky" | "round_robin";
  /** Primary-key tables only. Default: `{engine: "last_row"}`. */
  readonly merge?: MergeDefinition;
  /** Primary-key tables only. `"wal"` leaves out the before-images of upserts. Default: `"full"`. */
  readonly changelog?: "full" | "wal";
  /** Primary-key tables only. What every kind of delete does. Default: `"allow"`. */
  readonly deletes?: "allow" | "ignore" | "reject";
  /** Primary-key tables only. An int32 or int64 column that is given a unique value when its key is inserted. */
  readonly autoIncrement?: string;
  /** Primary-key tables only. A string column that says what each upserted row does: `+I`, `+U`, `-U` or `-D`. */
  readonly rowKind?: string;
  /** Goes with `rowKind`. Whether a `-U` row deletes its key, and all that was merged there. Default: `"delete"`. */
  readonly updateBefore?: "delete" | "ignore";
  /** Goes with `buckets: "postpone"`. */
  readonly postpone?: PostponeDefinition;
  /** Such as `"90s"`, `"30m"`, `"12h"` or `"7d"`. Default: `"forever"` for a log table, `"7d"` for a changelog. */
  readonly retention?: string;
  /** Keeps an Iceberg copy, by default at most `"1m"` behind. Default: false. */
  readonly lake?: boolean | { readonly freshness?: string };
  /** Primary-key tables only. */
  readonly rollup?: RollupDefinition;
  /** Up to 16, each a name and its columns, which are not json. For primary-key tables with a full changelog. */
  readonly indexes?: Readonly<Record<string, readonly string[]>>;
  /** Rows of a primary-key table expire one by one. A log must be partitioned by the column, and loses whole partitions. */
  readonly ttl?: TtlDefinition;
}

/** A definition with its defaults filled in. Fields that do not apply to the table stay absent. */
export interface ResolvedDefinition extends TableDefinition {
  /** The fields of the default partition spec. */
  readonly partitionBy: readonly string[];
  /** The bucket count of new partitions. */
  readonly buckets: number | "postpone";
  /** How rows with no bucket key are spread. */
  readonly assigner: "sticky" | "round_robin";
  /** How long the log is kept. */
  readonly retention: string;
  /** Whether there is an Iceberg copy, and how far behind it may be. */
  readonly lake: false | { readonly freshness: string };
  /** On a view: the query that its columns and its key come from. */
  readonly view?: ViewDefinition;
}

/** A change of definition. Indexes and columns are dropped, columns renamed, and then added. The rest use the new names. */
export interface Alteration {
  /** Name to type. The types must be nullable. */
  readonly addColumns?: Readonly<Record<string, string>>;
  /** On an `aggregate` table, the functions of the added columns. */
  readonly functions?: Readonly<Record<string, AggregateFunction>>;
  /** Old name to new name. */
  readonly renameColumns?: Readonly<Record<string, string>>;
  /** Columns that no key, index, spec in use, version, view or rollup depends on. */
  readonly dropColumns?: readonly string[];
  /** Name to a wider type: int32 to int64, float32 to float64, more decimal digits at the same scale, or nullable. */
  readonly widenColumns?: Readonly<Record<string, string>>;
  /** Name to columns. Each is built under live writes, and `describe().building` names it until then. */
  readonly addIndexes?: Readonly<Record<string, readonly string[]>>;
  /** The names of indexes. */
  readonly dropIndexes?: readonly string[];
  /** Log tables only. The spec for new rows; old partitions stay as they are. */
  readonly partitionBy?: readonly string[];
  /** On a table with `rowKind`: what `-U` rows do from now on. */
  readonly updateBefore?: "delete" | "ignore";
  /** The new retention. */
  readonly retention?: string;
  /** Sets when rows expire, or with null, keeps them. */
  readonly ttl?: TtlDefinition | null;
  /** Starts or stops the Iceberg copy, or sets its freshness. */
  readonly lake?: boolean | { readonly freshness?: string };
}
