// What a table becomes when a program declares it with `evolve`. Its columns and indexes become the union of the table's
// and the definition's, with each type the wider of the two. A union does not depend on the order of its parts, and taking
// in a part again changes nothing, so versions of a program may declare one table in any order, and as often as they like.
//
// No setting is ever changed, since nothing tells which of two values is the newer.
import { conflict, type FreshetError, hasCode } from "../errors.ts";
import { COLUMNS_MAX } from "../limits.ts";
import type { AggregateFunction, ResolvedDefinition } from "../schema/definition_types.ts";
import { show } from "../schema/untrusted.ts";
import { parseType } from "../schema/values.ts";
import { MetadataBuilder } from "./builder.ts";
import { type CanonicalFields, canonicalFields, hasHad, type Setting, SETTINGS } from "./settings.ts";
import type { TableMetadata } from "./table_metadata.ts";
import { spelling, whyFixed, widerOf } from "./widening_rules.ts";

/** They say what a row's key is, where it goes and how it is stored. */
const FIXED_FIELDS = [
  "primaryKey",
  "bucketKey",
  "assigner",
  "changelog",
  "deletes",
  "autoIncrement",
  "rowKind",
] as const;
/** The error's details have them all. */
const SHOWN_DIFFERENCES_MAX = 20;
const SHOWN_CHARS_MAX = 200;

export interface Declaration {
  /** As `toDefinition` gives it, so that it is spelt as the table's own is. */
  readonly definition: ResolvedDefinition;
  /** The fields that the program gave. A setting that it left out may have any value. */
  readonly given: ReadonlySet<string>;
}

function shown(value: unknown): string {
  const text = JSON.stringify(value) ?? "none";
  return text.length > SHOWN_CHARS_MAX ? `${text.slice(0, SHOWN_CHARS_MAX)}…` : text;
}

function own<T>(record: Readonly<Record<string, T>> | undefined, name: string): T | undefined {
  return record && Object.hasOwn(record, name) ? record[name] : undefined;
}

function functionOf({ merge }: ResolvedDefinition, column: string): AggregateFunction | undefined {
  return merge?.engine === "aggregate" ? own(merge.functions, column) : undefined;
}

/** The version column of the group that the column is in, or is the version of. */
function groupOf({ merge }: ResolvedDefinition, column: string): string | undefined {
  const groups = merge && "groups" in merge ? Object.entries(merge.groups) : [];
  return groups.find(([version, members]) => version === column || members.includes(column))?.[0];
}

/** What is the same for all versions of a table, of a definition's `merge`. */
function engineOf({ merge }: ResolvedDefinition): unknown {
  if (merge && "groups" in merge) return { engine: merge.engine, groups: "…" };
  return merge && "column" in merge ? merge : merge?.engine;
}

/** The parts that a column may play in merging, each spelt in only one way. */
function partsOf(definition: ResolvedDefinition, column: string): Record<string, unknown> {
  const aggregate = functionOf(definition, column) ?? "last_value_ignore_nulls";
  const isListagg = typeof aggregate === "object" || aggregate === "listagg";
  const delimiter = (typeof aggregate === "object" ? aggregate.delimiter : undefined) ?? ",";
  return {
    "the function": isListagg ? { function: "listagg", delimiter } : aggregate,
    "the group": groupOf(definition, column),
    "the rollup's select": own(definition.rollup?.select, column),
  };
}

class Evolution {
  readonly differences: string[] = [];
  readonly #builder: MetadataBuilder;
  readonly #wanted: ResolvedDefinition;
  readonly #fields: { readonly present: CanonicalFields; readonly wanted: CanonicalFields };
  #hasChanged = false;

  constructor(
    private readonly base: TableMetadata,
    private readonly present: ResolvedDefinition,
    private readonly declaration: Declaration,
    private readonly specsWithData: ReadonlySet<number>,
  ) {
    this.#builder = new MetadataBuilder(base);
    this.#wanted = declaration.definition;
    this.#fields = { present: canonicalFields(present), wanted: canonicalFields(this.#wanted) };
  }

  /** Undefined if there is nothing to change, or there are differences. */
  run(): TableMetadata | undefined {
    this.#compareFixedFields();
    for (const setting of SETTINGS) this.#compareSetting(setting);
    // A view's columns follow from its query and its source.
    if (!this.base.view && !this.#wanted.view) this.#takeColumns();
    this.#takeIndexes();
    return this.#hasChanged && this.differences.length === 0 ? this.#builder.build() : undefined;
  }

  #differ(what: string, present: unknown, wanted: unknown, note = ""): void {
    this.differences.push(`${what} is ${shown(present)} in the table and ${shown(wanted)} in the definition${note}`);
  }

  #compare(what: string, present: unknown, wanted: unknown): void {
    if (JSON.stringify(present) !== JSON.stringify(wanted)) this.#differ(what, present, wanted);
  }

  #compareFixedFields(): void {
    const { present, wanted } = this.#fields;
    for (const field of ["view", ...FIXED_FIELDS] as const) this.#compare(field, present[field], wanted[field]);
    this.#compare("merge", engineOf(this.present), engineOf(this.#wanted));
    const withoutSelect = (rollup: unknown): unknown => rollup && { ...rollup, select: undefined };
    this.#compare("rollup", withoutSelect(present.rollup), withoutSelect(wanted.rollup));
  }

  #compareSetting(setting: Setting): void {
    const isFixed = setting === "partitionBy" && this.base.keyed;
    if (!isFixed && !this.declaration.given.has(setting)) return;
    if (hasHad(this.base.data, setting, this.#fields.wanted)) return;
    const note = isFixed || setting === "postpone" ? "" : `, and takes ${setting === "buckets" ? "rescale" : "alter"}`;
    this.#differ(setting, this.present[setting], this.#wanted[setting], note && `${note} to change`);
  }

  #takeColumns(): void {
    const names = Object.keys(this.#wanted.columns);
    const added = names.filter((name) => this.base.indexOfName(name) < 0);
    for (const name of names) if (this.base.indexOfName(name) >= 0) this.#widenColumn(name);
    if (this.base.columns.length + added.length > COLUMNS_MAX) {
      this.differences.push(`its new columns would pass the limit of ${COLUMNS_MAX}`);
      return;
    }
    for (const name of added) this.#addColumn(name);
    // A group's version may be new too, so every column is there before any joins one.
    for (const name of this.differences.length === 0 ? added : []) {
      const version = groupOf(this.#wanted, name);
      if (version !== undefined) this.#builder.joinGroup(name, version);
    }
  }

  #widenColumn(name: string): void {
    const column = this.base.columns[this.base.indexOfName(name)];
    const type = this.#wanted.columns[name];
    const wantedParts = partsOf(this.#wanted, name);
    for (const [part, present] of Object.entries(partsOf(this.present, name))) {
      this.#compare(`${part} of column ${show(name)}`, present, wantedParts[part]);
    }
    const wider = widerOf(column, parseType(type));
    if (!wider) return this.#differ(`column ${show(name)}`, spelling(column), type);
    if (spelling(wider) === spelling(column)) return;
    const why = whyFixed(this.base.data, column, this.specsWithData);
    if (why) return this.#differ(`column ${show(name)}, which ${why},`, spelling(column), type);
    this.#builder.widenColumn(name, spelling(wider), this.specsWithData);
    this.#hasChanged = true;
  }

  #addColumn(name: string): void {
    const type = this.#wanted.columns[name];
    if (!parseType(type).nullable) {
      this.differences.push(`column ${show(name)} is new, so it must be ${show(`${type}?`)}`);
    } else if (own(this.#wanted.rollup?.select, name) !== undefined) {
      this.differences.push(`column ${show(name)} is new, and a rollup's select cannot be added to`);
    } else {
      const aggregate = this.base.engine === "aggregate" ? functionOf(this.#wanted, name) : undefined;
      this.#builder.addColumn(name, type, aggregate);
      this.#hasChanged = true;
    }
  }

  #takeIndexes(): void {
    const added: Record<string, readonly string[]> = {};
    for (const [name, columns] of Object.entries(this.#wanted.indexes ?? {})) {
      const present = own(this.present.indexes, name);
      if (present) this.#compare(`index ${show(name)}`, present, columns);
      else added[name] = columns;
    }
    if (this.differences.length > 0 || Object.keys(added).length === 0) return;
    try {
      this.#builder.addIndexes(added);
      this.#hasChanged = true;
    } catch (error) {
      if (!hasCode(error, "too_large")) throw error;
      this.differences.push("its new indexes would pass the limit, with those that the table has");
    }
  }
}

export function cannotEvolve(name: string, differences: readonly string[]): FreshetError {
  const listed = differences.slice(0, SHOWN_DIFFERENCES_MAX);
  if (listed.length < differences.length) listed.push(`and ${differences.length - listed.length} more`);
  const mend =
    "Only nullable columns, wider types and indexes are taken in. Correct the definition, or alter the table.";
  const error = conflict("definition_differs", `Cannot evolve ${name}: ${listed.join("; ")}. ${mend}`);
  error.details.differences = differences;
  return error;
}

/**
 * The table with what the declaration adds, or undefined if that is nothing. Any other difference is a `conflict`.
 * `present` is the table's definition, in the same names of its source's columns as the declaration.
 */
export function evolveMetadata(
  base: TableMetadata,
  present: ResolvedDefinition,
  declaration: Declaration,
  specsWithData: ReadonlySet<number>,
): TableMetadata | undefined {
  const evolution = new Evolution(base, present, declaration, specsWithData);
  const evolved = evolution.run();
  if (evolution.differences.length > 0) throw cannotEvolve(base.name, evolution.differences);
  return evolved;
}
