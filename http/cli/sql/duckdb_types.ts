// The part of `@duckdb/node-api` that the command uses. Importing the package's own types would put it in the module
// graph and in the lock file, and Deno would then fetch it for every program that imports Freshet.

export interface DuckModule {
  readonly DuckDBInstance: { create(path: string, settings: Record<string, string>): Promise<DuckInstance> };
  /** It gives the name of a number. */
  readonly DuckDBTypeId: Readonly<Record<number, string>>;
  readonly DuckDBTimestampTZValue: { timezoneOffsetInMinutes: number };
}

export interface DuckInstance {
  connect(): Promise<DuckConnection>;
  closeSync(): void;
}

export interface DuckConnection {
  run(sql: string, values?: string[]): Promise<DuckResult>;
  prepare(sql: string): Promise<DuckStatement>;
  stream(sql: string): Promise<DuckResult>;
  interrupt(): void;
  closeSync(): void;
}

export interface DuckStatement {
  readonly parameterCount: number;
  destroySync(): void;
}

export interface DuckResult {
  columnNames(): string[];
  columnTypes(): DuckType[];
  getRows(): Promise<unknown[][]>;
  fetchChunk(): Promise<DuckChunk | null>;
  closeSync(): void;
}

export interface DuckChunk {
  readonly rowCount: number;
  getColumnValues(column: number): unknown[];
}

/** A type has only those fields after `alias` that its `typeId` calls for. */
export interface DuckType {
  readonly typeId: number;
  readonly alias?: string;
  readonly width: number;
  readonly scale: number;
  readonly keyType: DuckType;
  readonly valueType: DuckType;
  readonly entryNames: readonly string[];
  readonly entryTypes: readonly DuckType[];
  readonly memberTags: readonly string[];
  readonly memberTypes: readonly DuckType[];
}
