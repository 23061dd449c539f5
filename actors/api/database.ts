// The embedded Database.
import { checkTableName } from "../../storage/schema/definition.ts";
import type { TableDefinition } from "../../storage/schema/definition_types.ts";
import { dropTable, listTables } from "../metadata/catalog.ts";
import type { RowScope } from "../metadata/row_scope.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import { Tokens } from "../metadata/tokens.ts";
import { commitAtomically, type Committed } from "../write/atomic/commit.ts";
import type { PendingStep } from "../write/atomic/steps.ts";
import { markKey } from "../write/check.ts";
import { AtomicBuilder, type AtomicPort, type SentStep } from "./atomic.ts";
import { readingAsDeclared } from "./declared_reads.ts";
import { define } from "./define.ts";
import type { Engine } from "./engine.ts";
import { type Metric, metrics } from "./metrics.ts";
import { checkOptionNames, evolveIn, restoreChoiceIn } from "./options.ts";
import { toAtomicResult } from "./results.ts";
import { EmbeddedTable, toInput } from "./table.ts";
import type {
  Abortable,
  Atomic,
  CreateOptions,
  Database,
  MaintainOptions,
  RestoreOptions,
  Table,
  TokenRequest,
  WriteOptions,
} from "./types.ts";

/** Gives a row token's scope in a table, or throws. */
type ScopeOf = (table: string) => RowScope;

function toPendingStep(step: SentStep, scope: RowScope | undefined): PendingStep {
  const { table, op, rows: sent, if: condition, columns, returning, declared } = step;
  const rows = toInput(sent);
  // The commit may be refused before it comes to wait for them.
  if (rows instanceof Promise) rows.catch(() => {});
  return { table, op, rows, condition, columns, returning, declared, scope };
}

export class EmbeddedDatabase implements Database {
  readonly tokens: Tokens;

  constructor(readonly engine: Engine) {
    this.tokens = new Tokens(engine.context.store, (name) => this.#actor(name).refresh());
  }

  readonly #actor = (name: string): TableActor => this.engine.router.table(name).actor;

  readonly #atomicPort: AtomicPort = {
    owns: (table) => EmbeddedTable.isOf(this.engine, table),
    commit: (steps, options) => this.#commit(steps, options, undefined, true).then(toAtomicResult),
  };

  /** Creates a table from a definition that nothing has checked, and says whether it was new. */
  define(input: unknown, evolve = false): Promise<{ created: boolean }> {
    return this.engine.call(() => define(this.engine, input, evolve));
  }

  async createTable<const D extends TableDefinition>(
    definition: D,
    options?: CreateOptions,
    collection?: unknown,
  ): Promise<Table<D>> {
    const evolve = evolveIn(options, collection);
    const columns = { ...definition?.columns };
    await this.define(definition, evolve);
    const table = this.table(definition);
    if (!evolve) return table;
    return readingAsDeclared(table.declaring(new Set(Object.keys(columns))), columns) as typeof table;
  }

  table<const D extends TableDefinition = TableDefinition>(nameOrDefinition: string | D): EmbeddedTable & Table<D> {
    const name = typeof nameOrDefinition === "string" ? nameOrDefinition : nameOrDefinition?.name;
    checkTableName(name);
    return new EmbeddedTable(this.engine, name) as EmbeddedTable & Table<D>;
  }

  atomic(): Atomic {
    return new AtomicBuilder(this.#atomicPort) as Atomic;
  }

  /**
   * An atomic commit for a request, whose returned rows are as they are stored. A client's attempts of one call share a
   * `callId`.
   */
  commitSteps(
    sent: readonly SentStep[],
    options: WriteOptions,
    callId?: string,
    scopeOf?: ScopeOf,
  ): Promise<Committed> {
    return this.#commit(sent, options, callId, false, scopeOf);
  }

  #commit(
    sent: readonly SentStep[],
    { idempotencyKey, signal }: WriteOptions,
    callId: string | undefined,
    inOrder: boolean,
    scopeOf?: ScopeOf,
  ): Promise<Committed> {
    const { engine, engine: { router, committer } } = this;
    return engine.call(() => {
      const steps = sent.map((step) => toPendingStep(step, scopeOf?.(step.table)));
      const key = markKey(idempotencyKey);
      // A commit has one mark in all its tables.
      const mark = steps[0]?.scope?.ownMark(key) ?? key;
      return commitAtomically(router, committer, steps, { mark, callId, signal, inOrder });
    }, signal);
  }

  listTables(): Promise<string[]> {
    return this.engine.call(() => listTables(this.engine.context));
  }

  dropTable(name: string): Promise<void> {
    return this.engine.call(() => dropTable(this.#actor, this.table(name).name));
  }

  maintain(options: MaintainOptions = {}): Promise<{ done: boolean }> {
    return this.engine.maintain(options, (budget) => this.engine.upkeep.maintainAll(budget, true));
  }

  /** Upkeep as the edge's cron runs it, which leaves a table with little work for later. */
  runCron(options: MaintainOptions = {}): Promise<{ done: boolean }> {
    return this.engine.maintain(options, (budget) => this.engine.upkeep.runCron(budget));
  }

  createToken(request: TokenRequest): Promise<{ id: string; token: string }> {
    return this.engine.call(() => {
      checkOptionNames("createToken", request);
      return this.tokens.create(request);
    });
  }

  revokeToken(id: string): Promise<void> {
    return this.engine.call(() => this.tokens.revoke(id));
  }

  backup(options: Abortable = {}): ReadableStream<Uint8Array> {
    const { engine } = this;
    async function* bytes(): AsyncGenerator<Uint8Array> {
      checkOptionNames("backup", options);
      yield* (await import("../backup/backup.ts")).backup(
        engine.router,
        engine.lake,
        (step) => engine.call(step),
        engine.orClosing(options.signal),
      );
    }
    return ReadableStream.from(bytes());
  }

  restore(
    backup: ReadableStream<Uint8Array> | Uint8Array,
    options: RestoreOptions = {},
  ): Promise<{ tables: string[] }> {
    const { engine } = this;
    return engine.call(async () => {
      const choice = restoreChoiceIn(options);
      const { restore } = await import("../backup/restore.ts");
      const tables = await restore(engine.context, backup, engine.orClosing(options.signal), choice);
      for (const table of tables.map((name) => engine.router.table(name))) {
        await table.actor.refresh();
        engine.upkeep.changed(table);
      }
      return { tables };
    });
  }

  metrics(): Promise<Metric[]> {
    return this.engine.call(() => metrics(this.engine));
  }

  close(): Promise<void> {
    return this.engine.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
