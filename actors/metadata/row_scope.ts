// What a row token may see of one table. The condition is bound to the table's key space and its columns' ids.
//
// Every read and write that is given a scope resolves it under the very state of the table that it works from, and that
// state is proved current as for any other call. So no rename, drop or re-creation can come between the two.
import type { ByteString } from "../../storage/byte_string.ts";
import { deriveKey, Sealer } from "../../storage/codec/sealing.ts";
import { type ErrorDetails, FreshetError } from "../../storage/errors.ts";
import { RowCondition } from "../../storage/query/row_condition.ts";
import type { BoundRows } from "../../storage/schema/bind.ts";
import { type Filter, parseWhere, whereAsJson } from "../../storage/schema/filter.ts";
import type { Column } from "../../storage/schema/types.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { keyDigest } from "./job_records.ts";
import type { TableCodecs, TableState } from "./table_state.ts";

/** As a token's record holds it. */
export interface StoredScope {
  readonly table: string;
  readonly space: string;
  readonly terms: readonly (readonly [columnId: number, condition: unknown])[];
  /** The same for all tokens with this condition, so that a renewed token keeps its consumers, keys and cursors. */
  readonly name: string;
  readonly key: string;
}

/** The start of a name that `RowScope.own` gave. */
export const SCOPED_NAME = /^row:[\w-]{24}:/;

/** The same however the `where` was spelt, and whatever its columns are called by now. */
export function whereDigest(where: unknown, columns: readonly Column[]): string {
  const cells = RowCondition.parse(where ?? {}, columns).identity();
  return keyDigest(JSON.stringify(Array.from(cells, String)));
}

/** `secret` is the database's. */
export function bindScope({ metadata, keys: { space } }: TableState, where: unknown, secret: string): StoredScope {
  const { columns } = metadata;
  const terms = Object.entries(whereAsJson(where, columns))
    .map(([column, condition]) => [columns[metadata.indexOfName(column)].id, condition] as const);
  const name = whereDigest(where, columns);
  return { table: metadata.name, space, terms, name, key: deriveKey(secret, `${space} ${name}`) };
}

export class RowScope {
  readonly sealer: Sealer;
  #parsed: { readonly codecs: TableCodecs; readonly filter: Filter } | undefined;

  constructor(private readonly stored: StoredScope) {
    this.sealer = new Sealer(stored.key);
  }

  get name(): string {
    return this.stored.name;
  }

  /** A consumer's or a group's name, as it is stored. */
  own(name: string): string {
    return `row:${this.name}:${name}`;
  }

  /** No other idempotency key starts with the byte 254, which UTF-8 never has. A commit takes it to other tables too. */
  ownMark(mark: ByteString | undefined): ByteString | undefined {
    return mark && `\xfe${this.stored.space}${this.name}${mark}`;
  }

  /** Throws `forbidden` if the scope does not fit that state. So do all the methods that take one. */
  filterUnder(state: TableState): Filter {
    const { codecs, metadata } = state;
    if (this.#parsed?.codecs !== codecs || state.keys.space !== this.stored.space) {
      this.#parsed = { codecs, filter: parseWhere(this.#whereUnder(state), metadata.columns) };
    }
    return this.#parsed.filter;
  }

  conditionUnder(state: TableState): RowCondition {
    return RowCondition.parse(this.#whereUnder(state), state.metadata.columns);
  }

  /** Whether a row's key alone says if it is in the scope. */
  isInKey(state: TableState): boolean {
    const { metadata } = state;
    return this.filterUnder(state).columnIds.every((id) => metadata.primaryKey.includes(metadata.indexOfId(id)));
  }

  /** The indexes of the keys that a row in the scope could have. */
  possibleKeys(state: TableState, keys: BoundRows): number[] {
    const { metadata } = state;
    const filter = this.filterUnder(state);
    const terms = metadata.primaryKey.map((index) => ({
      test: filter.test(metadata.columns[index].id),
      cells: keys.columns[index],
    }));
    const rows = Array.from({ length: keys.length }, (_, row) => row);
    return rows.filter((row) => terms.every(({ test, cells }) => test(cells[row] ?? null)));
  }

  /** Elsewhere, a write could take over a row that has the same key and is outside the scope. */
  checkWritable(state: TableState): void {
    const { metadata } = state;
    if (state.keyed && !this.isInKey(state)) {
      throw this.refusal("write to", "its where names a column that is not in the primary key");
    }
    if (this.filterUnder(state).columnIds.some((id) => metadata.indexOfId(id) === metadata.autoIncrement)) {
      throw this.refusal("write to", "its where names the auto-increment column");
    }
  }

  checkRows(state: TableState, rows: BoundRows): void {
    const { metadata } = state;
    const filter = this.filterUnder(state);
    for (const id of filter.columnIds) {
      const index = metadata.indexOfId(id);
      const test = filter.test(id);
      for (let row = 0; row < rows.length; row++) {
        if (test(rows.columns[index][row] ?? null)) continue;
        const column = metadata.columns[index].name;
        throw this.refusal("write to", `a row's ${show(column)} is outside its where`, { row, column });
      }
    }
  }

  refusal(action: string, why: string, details?: ErrorDetails): FreshetError {
    const message = `Cannot ${action} table ${show(this.stored.table)} with this token: ${why}.`;
    return new FreshetError("forbidden", message, details);
  }

  #whereUnder({ metadata, keys }: TableState): Record<string, unknown> {
    if (keys.space !== this.stored.space) {
      throw this.refusal("use", "it was made for an earlier table of that name. Get a new token");
    }
    return Object.fromEntries(this.stored.terms.map(([id, condition]) => {
      const column = metadata.columns[metadata.indexOfId(id)];
      if (!column) throw this.refusal("use", "a column in its where has been dropped. Get a new token");
      return [column.name, condition];
    }));
  }
}
