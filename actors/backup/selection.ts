// Which of a backup's tables a restore takes, and under which names.
import { type FreshetError, invalid } from "../../storage/errors.ts";
import { checkTableName } from "../../storage/schema/definition.ts";
import { show, showAll } from "../../storage/schema/untrusted.ts";

/** A caller's choice. Its shape has been checked, and its names have not. */
export interface TableChoice {
  /** Names in the backup. Default: all of them. */
  readonly tables?: readonly string[];
  /** From a name in the backup to the name that the table gets. */
  readonly rename?: Readonly<Record<string, string>>;
}

export class TableSelection {
  readonly #picked: ReadonlySet<string> | undefined;
  readonly #newNames: ReadonlyMap<string, string>;

  /** Refuses a choice that is wrong for any backup. */
  constructor({ tables, rename = {} }: TableChoice) {
    if (tables?.length === 0) {
      throw invalid("Cannot restore an empty list of tables. Name some, or leave it out for all.", {
        option: "tables",
      });
    }
    this.#picked = tables && new Set(tables);
    this.#newNames = new Map(Object.entries(rename));
    for (const name of [...this.#picked ?? [], ...this.#newNames.values()]) checkTableName(name);
  }

  /** The name that each picked table gets, by its name in the backup. `listed` are all the names there. */
  namesFor(listed: readonly string[]): Map<string, string> {
    const known = new Set(listed);
    const unknown = [...new Set([...this.#picked ?? [], ...this.#newNames.keys()])].filter((name) => !known.has(name));
    if (unknown.length > 0) {
      throw invalid(`Cannot restore ${showAll(unknown)}: not in the backup, which has ${showAll(listed.toSorted())}.`);
    }
    const picked = this.#picked ?? known;
    for (const name of this.#newNames.keys()) {
      if (picked.has(name)) continue;
      throw invalid(`Cannot rename ${show(name)}: it is not among the tables to restore. Pick it too.`);
    }
    const names = new Map([...picked].map((name) => [name, this.#newNames.get(name) ?? name]));
    for (const [newName, sharing] of Map.groupBy(picked, (name) => names.get(name))) {
      if (sharing.length === 1) continue;
      throw invalid(`Cannot restore ${showAll(sharing)} under the one name ${show(newName)}. Give each its own.`);
    }
    return names;
  }
}

/** A view's place in its source's feed means nothing in any other copy of that source, the live one included. */
export function lacksSource(name: string, kind: "view" | "rollup", sourceName: string): FreshetError {
  return invalid(
    `Cannot restore ${show(name)} without its source: it is a ${kind} of ${show(sourceName)}. ` +
      `Pick that too, under another name if it is here already.`,
  );
}
