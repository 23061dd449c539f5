// The filters that live readers draw from, and what a reader with one is owed of the table's history.
import type { Change } from "../../../actors/api/types.ts";
import { filtered } from "../../model/feed_rules.ts";
import { meets } from "../../model/queries.ts";
import type { Row } from "../../model/rules.ts";
import { REGIONS, show } from "../../model/shapes.ts";
import type { Workload } from "../workload.ts";
import type { Entry, History } from "./history.ts";

/** The engine files a follower under the values of the first two kinds, and tests every change for the others. */
export const FILTER_KINDS = ["eq", "in", "range", "other"] as const;

/** No alter renames or drops these. */
const LASTING_COLUMNS = ["region", "id", "tag", "n", "v", "w", "note", "seq"];

/** With `ofFeed`, one that the table's feed takes. */
export function whereFor({ definition, random }: Workload, kind: typeof FILTER_KINDS[number], ofFeed = true): Row {
  const { choose } = random;
  const byKey = {
    eq: [{ region: choose(REGIONS) }, { id: choose([0, 1, 4, 5]) }],
    in: [{ id: { in: [choose([0, 1]), choose([4, 5]), 9] } }, { region: { in: [choose(REGIONS), choose(REGIONS)] } }],
    range: [{ id: { [choose(["lt", "gte"])]: choose([1, 4, 5]) } }],
    other: [{ region: { ne: choose(REGIONS) } }, { id: { ne: 1 } }],
  }[kind];
  if (!definition.primaryKey) return choose([...byKey, ...kind === "range" ? [{ n: { lt: 500_000n } }] : []]);
  if ((ofFeed && definition.changelog === "wal") || random.chance(0.3)) return choose(byKey);
  const column = choose(["v", "w"]);
  return choose(
    {
      eq: [{ [column]: choose([0, 1, 2, 3]) }, { region: choose(REGIONS), [column]: { isNull: false } }],
      in: [{ [column]: { in: [0, choose([1, 2]), choose([3, 4]), 70_000] } }],
      range: [{ [column]: { [choose(["lt", "gte"])]: 2 } }, { n: { gt: 0n, lte: 40n } }],
      other: [{ note: { isNull: choose([true, false]) } }, { [column]: { ne: 1 } }],
    }[kind],
  );
}

/** A row's values in those columns, as text. */
export function rowText(row: Row | null, columns: readonly string[] = LASTING_COLUMNS): string {
  return show(row && columns.map((name) => row[name]));
}

export function changeText({ before, after, ...rest }: Change, columns?: readonly string[]): string {
  return `${show(rest)} ${rowText(before, columns)} ${rowText(after, columns)}`;
}

export interface Owed extends Entry {
  /** In its filtered form. */
  readonly change: Change;
  /** Its place among all entries. */
  readonly index: number;
  readonly isOptional: boolean;
}

/** The filtered form of the history. */
export function owedOf(workload: Workload, history: History, where: Row | undefined): Owed[] {
  const matches = (row: Row): boolean => meets(workload.definition, row, where);
  const { entries } = history;
  return entries.flatMap((entry, index) => {
    const change = entry.change && filtered(entry.change, matches);
    if (!change) return [];
    const partition = show(change.partition);
    const isItsReset = (later: Entry) => later.change?.op === "reset" && show(later.change.partition) === partition;
    // A reset that takes no matching row may be left out. So may the changes of a log's partition that has been swept.
    const isOptional = change.op === "reset"
      ? where !== undefined && !history.rowsAt(index).some((held) => held.partition === partition && matches(held.row))
      : workload.forgets && entries.slice(index).some(isItsReset);
    return [{ ...entry, change, index, isOptional }];
  });
}
