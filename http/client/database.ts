// A Database whose every call is a request.
import { AtomicBuilder } from "../../actors/api/atomic.ts";
import { readingAsDeclared } from "../../actors/api/declared_reads.ts";
import { checkOptionNames, evolveIn, restoreChoiceIn } from "../../actors/api/options.ts";
import type {
  Abortable,
  Atomic,
  CreateOptions,
  Database,
  MaintainOptions,
  RestoreOptions,
  Table,
  TokenRequest,
} from "../../actors/api/types.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { BYTES_TYPE } from "../wire/media_types.ts";
import { chunksOf, streamOf } from "../wire/streams.ts";
import { maintainAsk, pathPart, tablePath, typedAsk } from "./asks.ts";
import { commitSteps } from "./atomic.ts";
import { RemoteTable } from "./table.ts";
import { type Ask, type ConnectOptions, Transport } from "./transport.ts";

// Node 20 and some browsers lack the symbol. This is the one that Node and TypeScript fall back on.
(Symbol as { asyncDispose: symbol }).asyncDispose ??= Symbol.for("nodejs.asyncDispose");

class RemoteDatabase implements Database {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  async createTable<const D extends TableDefinition>(
    definition: D,
    options?: CreateOptions,
    collection?: unknown,
  ): Promise<Table<D>> {
    // A server of release 0.1 refuses the parameter, so false is left out.
    const evolve = evolveIn(options, collection) || undefined;
    const columns = { ...definition?.columns };
    const ask = typedAsk("PUT", tablePath(definition?.name), definition, "always");
    await this.#transport.json({ ...ask, query: { ...ask.query, evolve } });
    if (!evolve) return this.table(definition);
    const table = new RemoteTable(this.#transport, definition.name, new Set(Object.keys(columns)));
    return readingAsDeclared(table, columns) as unknown as Table<D>;
  }

  table<const D extends TableDefinition = TableDefinition>(nameOrDefinition: string | D): Table<D> {
    const name = typeof nameOrDefinition === "string" ? nameOrDefinition : nameOrDefinition?.name;
    return new RemoteTable(this.#transport, name) as unknown as Table<D>;
  }

  atomic(): Atomic {
    const transport = this.#transport;
    return new AtomicBuilder({
      owns: (table) => RemoteTable.isOf(transport, table),
      commit: (steps, options) => commitSteps(transport, steps, options),
    }) as unknown as Atomic;
  }

  async listTables(): Promise<string[]> {
    const ask: Ask = { method: "GET", path: "/v1/tables", repeat: "always" };
    return (await this.#transport.json<{ tables: string[] }>(ask)).tables;
  }

  async dropTable(name: string): Promise<void> {
    await this.#transport.json({ method: "DELETE", path: tablePath(name), repeat: "if_refused" });
  }

  async maintain(options: MaintainOptions = {}): Promise<{ done: boolean }> {
    return await this.#transport.json(maintainAsk("/v1/maintain", options));
  }

  async createToken(request: TokenRequest): Promise<{ id: string; token: string }> {
    checkOptionNames("createToken", request);
    return await this.#transport.json(typedAsk("POST", "/v1/tokens", request, "if_refused"));
  }

  async revokeToken(id: string): Promise<void> {
    const path = `/v1/tokens/${pathPart("a token's id", id)}`;
    await this.#transport.json({ method: "DELETE", path, repeat: "if_refused" });
  }

  backup(options: Abortable = {}): ReadableStream<Uint8Array> {
    const transport = this.#transport;
    async function* bytes(): AsyncGenerator<Uint8Array> {
      checkOptionNames("backup", options);
      const { signal } = options;
      yield* transport.stream({ method: "GET", path: "/v1/backup", repeat: "always", extraMs: Infinity, signal });
    }
    return streamOf(bytes());
  }

  async restore(
    backup: ReadableStream<Uint8Array> | Uint8Array,
    options: RestoreOptions = {},
  ): Promise<{ tables: string[] }> {
    const { tables, rename } = restoreChoiceIn(options);
    const isStream = backup instanceof ReadableStream;
    return await this.#transport.json({
      method: "POST",
      path: "/v1/restore",
      query: { tables: tables && JSON.stringify(tables), rename: rename && JSON.stringify(rename) },
      headers: { "content-type": BYTES_TYPE },
      body: isStream ? () => chunksOf(backup) : backup,
      repeat: isStream ? "never" : "if_refused",
      extraMs: Infinity,
      signal: options.signal,
    });
  }

  close(): Promise<void> {
    return this.#transport.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/**
 * The Database of a running server, over `fetch`. It does no I/O. Each write gets an idempotency key, and is sent again
 * when its outcome is in doubt; a followed feed resumes when the server comes back.
 *
 * ```ts ignore
 * await using db = connect("http://127.0.0.1:8787", { token });
 * await db.table("events").append({ kind: "signup" });
 * ```
 */
export function connect(url: string | URL, options: ConnectOptions = {}): Database {
  return new RemoteDatabase(new Transport(url, options));
}
