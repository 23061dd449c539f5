// Scoped bearer tokens. KV holds only a hash of each, and is asked every time, so a revocation holds everywhere at once.
import { createHash } from "node:crypto";
import { FreshetError, hasCode, invalid, tooLarge } from "../../storage/errors.ts";
import { backOff, randomId } from "../../storage/host.ts";
import { GatheredGets } from "../../storage/kv/gathered_gets.ts";
import { keys, under } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord, recordOf } from "../../storage/kv/records.ts";
import type { Store } from "../../storage/kv/store.ts";
import { KIB } from "../../storage/limits.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { copyOf } from "../../storage/schema/copy.ts";
import { whereAsJson } from "../../storage/schema/filter.ts";
import { isPlainObject, show } from "../../storage/schema/untrusted.ts";
import { parseDuration } from "../../storage/schema/values.ts";
import { bindScope, type StoredScope } from "./row_scope.ts";
import type { TableState } from "./table_state.ts";

/** What a token may do. */
export interface TokenRequest {
  /** Table names, or `["*"]` for all. */
  tables: readonly string[];
  /** What it may do with them. `"insert"` is only `append` and `insert`; `"consume"` is reading, consumers and groups. */
  can: readonly ("read" | "write" | "insert" | "consume")[];
  /** Makes it a row token, which sees each table as if it held only the rows that match. The tables must exist. */
  where?: Readonly<Record<string, unknown>>;
  /** A duration such as `"12h"`, or seconds. Default: it never expires. */
  expiresIn?: string | number;
}

export const RIGHTS = ["read", "write", "insert", "consume"] as const;
export type Right = typeof RIGHTS[number];

export interface Scope {
  /** Table names, or `"*"` for all. */
  tables: readonly string[];
  can: readonly Right[];
  /** Set for a row token: one for each of its tables. */
  rows?: readonly StoredScope[];
}

export interface ListedToken extends Omit<Scope, "rows"> {
  id: string;
  where?: Record<string, unknown>;
  expiresAt: string | null;
}

/** A row token's `tables` is empty here. Release 0.1 knows nothing of `rows`, and so lets it use no table. */
interface TokenRecord extends Scope {
  id: string;
  /** As JSON, by the names that its columns had. It is only shown. */
  where?: Record<string, unknown>;
  hash: string;
  /** Milliseconds since 1970, or null for never. */
  expiresAt: number | null;
}

export const TOKEN_PREFIX = "freshet_";
// An id opens with its expiry, so that expired tokens come first in KV.
const EXPIRY_LETTERS = 9;
const NEVER = "z".repeat(EXPIRY_LETTERS);
const ID = /^[0-9a-z]{9}[\w-]{12}$/;
const TOKEN = /^freshet_([0-9a-z]{9}[\w-]{12})[\w-]{36}$/;
const TABLE = /^(\*|[\w-]{1,128})$/;
/** With the longest names, the record still fits one KV value. */
const TABLES_MAX = 400;
const RECORD_BYTES_MAX = 60 * KIB;
const LIFETIME_MS_MAX = 100 * 365 * 86_400_000;
/** More than one, so that expired tokens go faster than new ones come. */
const SWEPT_PER_CREATE = 4;

/** Compares in a time that depends only on the length of `offered`. */
export function isSameSecret(offered: string, secret: string): boolean {
  let difference = offered.length ^ secret.length;
  for (let index = 0; index < offered.length; index++) {
    difference |= offered.charCodeAt(index) ^ secret.charCodeAt(index % secret.length);
  }
  return difference === 0;
}

function hashOf(token: string): string {
  return createHash("sha256").update(token).digest("hex");
}

function refusal(mend: string): FreshetError {
  return invalid(`Cannot create the token: ${mend}.`);
}

function checkScope(request: TokenRequest): Scope {
  const { tables, can, where, expiresIn: _, ...unknown } = request ?? {};
  const [field] = Object.keys(unknown);
  if (field !== undefined) throw refusal(`${JSON.stringify(field)} is unknown. Use tables, can, where and expiresIn`);
  const isName = (name: unknown): boolean => typeof name === "string" && TABLE.test(name);
  if (!Array.isArray(tables) || tables.length === 0 || tables.length > TABLES_MAX || !tables.every(isName)) {
    throw refusal(`tables must list 1 to ${TABLES_MAX} table names, or be ["*"]`);
  }
  if (!Array.isArray(can) || can.length === 0 || !can.every((right) => RIGHTS.includes(right))) {
    throw refusal(`can must list one or more of "read", "write", "insert" and "consume"`);
  }
  if (where !== undefined && (!isPlainObject(where) || Object.keys(where).length === 0)) {
    throw refusal(
      `where is ${
        isPlainObject(where) ? "empty" : show(where)
      }. Give one or more conditions, such as {"tenant": "acme"}, or leave it out`,
    );
  }
  if (where !== undefined && tables.includes("*")) throw refusal(`a token with a where must name its tables, not "*"`);
  return { tables: [...new Set(tables)], can: [...new Set(can)] };
}

function scopeOf({ tables, can, rows }: TokenRecord): Scope {
  return rows ? { tables: rows.map(({ table }) => table), can, rows } : { tables, can };
}

function lifetimeMs(expiresIn: unknown): number {
  if (expiresIn === undefined || expiresIn === "forever") return Infinity;
  const ms = typeof expiresIn === "string"
    ? parseDuration(expiresIn)
    : typeof expiresIn === "number" && expiresIn * 1000;
  if (ms && ms > 0 && ms <= LIFETIME_MS_MAX) return Math.ceil(ms);
  throw refusal(`expiresIn is ${String(expiresIn)}. Give seconds or a duration such as "12h", up to 100 years`);
}

export class Tokens {
  readonly #gets: GatheredGets;

  constructor(private readonly store: Store, private readonly stateOf: (table: string) => Promise<TableState>) {
    this.#gets = new GatheredGets(store);
  }

  async create(request: TokenRequest): Promise<{ id: string; token: string }> {
    const scope = checkScope(request);
    const end = Math.floor(this.store.host.now()) + lifetimeMs(request.expiresIn);
    const expiresAt = end === Infinity ? null : end;
    const id = (expiresAt?.toString(36).padStart(EXPIRY_LETTERS, "0") ?? NEVER) + randomId(this.store.host);
    const token = TOKEN_PREFIX + id + randomId(this.store.host) + randomId(this.store.host) + randomId(this.store.host);
    const bound = request.where && await this.#bind(scope.tables, copyOf(request.where));
    const record = encodeRecord({ id, hash: hashOf(token), expiresAt, ...scope, ...bound } satisfies TokenRecord);
    if (record.length > RECORD_BYTES_MAX) {
      const why = `its where, once for each table, passes ${RECORD_BYTES_MAX / KIB} KiB. List fewer values or tables`;
      throw tooLarge(`Cannot create the token: ${why}.`);
    }
    const oldest = await this.store.range(under(keys.tokens()), SWEPT_PER_CREATE);
    const deletes = oldest.filter(({ value }) => this.#isExpired(decodeRecord(value))).map(({ key }) => key);
    // Unchecked, so that a commit that is sent twice does the same twice.
    await this.store.tryCommit("create the token", { sets: [[keys.token(id), record]], deletes });
    return { id, token };
  }

  async #bind(tables: readonly string[], where: unknown): Promise<Pick<TokenRecord, "tables" | "where" | "rows">> {
    const states = await mapConcurrently(tables, this.stateOf);
    const secret = await this.#secret();
    const rows = states.map((state) => {
      try {
        return bindScope(state, where, secret);
      } catch (error) {
        if (!hasCode(error, "invalid")) throw error;
        const table = state.metadata.name;
        throw invalid(`Cannot create the token for table ${show(table)}. ${error.message}`, {
          ...error.details,
          table,
        });
      }
    });
    return { tables: [], where: whereAsJson(where, states[0].metadata.columns), rows };
  }

  /** The first row token makes it. */
  async #secret(): Promise<string> {
    const { store, store: { host } } = this;
    for (let attempt = 0;; attempt++) {
      const entry = await store.get(keys.secret());
      const stored = recordOf<string>(entry);
      if (stored) return stored;
      const secret = randomId(host) + randomId(host) + randomId(host) + randomId(host);
      if (await store.tryCommit("create the token", { checks: [entry], sets: [[entry.key, encodeRecord(secret)]] })) {
        return secret;
      }
      await backOff(host, attempt);
    }
  }

  async revoke(id: string): Promise<void> {
    if (!ID.test(id) || (await this.store.get(keys.token(id))).value === null) {
      // The id is left out, in case it is a whole token.
      throw new FreshetError("not_found", "Cannot revoke the token: none has that id. Give the id, not the token.");
    }
    await this.store.tryCommit("revoke the token", { deletes: [keys.token(id)] });
  }

  /** What `token` may do, or null if it is unknown, revoked or expired. */
  async verify(token: string): Promise<Scope | null> {
    const id = TOKEN.exec(token)?.[1];
    if (id === undefined) return null;
    const { value } = await this.#gets.get(keys.token(id));
    if (value === null) return null;
    const record = decodeRecord<TokenRecord>(value);
    return isSameSecret(hashOf(token), record.hash) && !this.#isExpired(record) ? scopeOf(record) : null;
  }

  /** The live tokens, soonest to expire first. */
  async list(): Promise<ListedToken[]> {
    const live = [];
    for await (const { value } of this.store.list(keys.tokens())) {
      const record = decodeRecord<TokenRecord>(value);
      if (this.#isExpired(record)) continue;
      const { id, can, where } = record;
      const expiresAt = record.expiresAt === null ? null : new Date(record.expiresAt).toISOString();
      live.push({ id, tables: scopeOf(record).tables, can, ...where && { where }, expiresAt });
    }
    return live;
  }

  #isExpired({ expiresAt }: TokenRecord): boolean {
    return expiresAt !== null && expiresAt <= this.store.host.now();
  }
}
