// What a caller can reach of the database. A route has no other way to it, so none can go round a row token's scope:
// `table` gives such a token a table that holds only its rows, and `whole` refuses it.
import type { SentStep } from "../actors/api/atomic.ts";
import type { EmbeddedDatabase } from "../actors/api/database.ts";
import { ScopedTable } from "../actors/api/scoped_table.ts";
import type { ServedTable } from "../actors/api/served_table.ts";
import type { EmbeddedTable } from "../actors/api/table.ts";
import type { WriteOptions } from "../actors/api/types.ts";
import { RowScope, type StoredScope } from "../actors/metadata/row_scope.ts";
import type { Committed } from "../actors/write/atomic/commit.ts";
import { FreshetError } from "../storage/errors.ts";
import type { Host } from "../storage/host.ts";
import type { Room } from "../storage/room.ts";
import type { DeclaredColumns } from "../storage/schema/declared_columns.ts";
import { type Grant, names } from "./access.ts";

export class Reach {
  readonly #db: EmbeddedDatabase;
  readonly #grant: Grant;
  /** Undefined unless it is a row token. */
  readonly #stored: readonly StoredScope[] | undefined;
  #scopes: Map<string, RowScope> | undefined;

  constructor(db: EmbeddedDatabase, grant: Grant) {
    this.#db = db;
    this.#grant = grant;
    this.#stored = grant === "admin" ? undefined : grant.rows;
  }

  /** Throws `forbidden` for a row token. */
  get whole(): EmbeddedDatabase {
    if (this.#stored === undefined) return this.#db;
    const why =
      "it would tell of rows outside the token's where, or could not be held to it. Use a token with no where";
    throw new FreshetError("forbidden", `Cannot do this with a row token: ${why}.`);
  }

  get host(): Host {
    return this.#db.engine.context.host;
  }

  /** For a stream, which passes one signal with each of its reads. */
  followerSignal(signal: AbortSignal): AbortSignal {
    return this.#db.engine.followerSignal(signal);
  }

  /** For rows that wait to be sent. */
  get repliesRoom(): Room {
    return this.#db.engine.context.rooms.lookups;
  }

  /** A client's attempts of one call share a `callId`. Throws `forbidden` for a row token. */
  wholeTable(name: string, callId?: string, declared?: DeclaredColumns): EmbeddedTable {
    return forCall(this.whole.table(name), callId, declared);
  }

  table(name: string, callId?: string, declared?: DeclaredColumns): ServedTable {
    const table = forCall(this.#db.table(name), callId, declared);
    return this.#stored ? new ScopedTable(table, this.#scopeOf(name)) : table;
  }

  /** Those that the token names. */
  async listTables(): Promise<string[]> {
    return (await this.#db.listTables()).filter((name) => names(this.#grant, name));
  }

  commitSteps(steps: readonly SentStep[], options: WriteOptions, callId?: string): Promise<Committed> {
    return this.#db.commitSteps(steps, options, callId, this.#stored && this.#scopeOf);
  }

  readonly #scopeOf = (table: string): RowScope => {
    const scopes = this.#scopes ??= new Map();
    if (!scopes.has(table)) {
      const stored = this.#stored!.find((scope) => scope.table === table);
      if (!stored) throw new FreshetError("forbidden", "Cannot use a table that the token does not name.");
      scopes.set(table, new RowScope(stored));
    }
    return scopes.get(table);
  };
}

function forCall(
  table: EmbeddedTable,
  callId: string | undefined,
  declared: DeclaredColumns | undefined,
): EmbeddedTable {
  const called = callId === undefined ? table : table.forCall(callId);
  return declared ? called.declaring(declared) : called;
}
