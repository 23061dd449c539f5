// Finds out whether an atomic commit was made before one of its tables changed its layout (see earlier_layouts.ts). Such
// a repeat needs no turn: the commit landed whole, so its other marks are there to be read. It is answered even if its
// rows now lie in more buckets than a commit may touch.
import { allRows } from "../../router/paths.ts";
import type { Split } from "../../router/routes.ts";
import type { ShareResult } from "../../tablet/share.ts";
import { earlierPlaces, markedShares, type MarkPlace, presentPlaces, type SplitCall } from "../earlier_layouts.ts";
import type { CommitTable } from "./routing.ts";
import type { CheckedSteps } from "./steps.ts";

function byBucket(places: readonly MarkPlace[]): Map<string, MarkPlace> {
  return new Map(places.map((place) => [place.bucket.name, place]));
}

/** What each of the commit's marks says, if an earlier layout has one of them. Its partitions must have been looked up. */
export async function marksIfEarlier(
  tables: ReadonlyMap<string, CommitTable>,
  { calls, mark }: CheckedSteps,
  splits: readonly Split[],
): Promise<ShareResult[]> {
  if (!mark) return [];
  const writes = calls.flatMap((call, step): SplitCall[] =>
    call.op === "check" || call.rows.length === 0
      ? []
      : [{ call, rows: allRows(call.rows.length), split: splits[step] }]
  );
  const byTable = Map.groupBy(writes, ({ call }) => tables.get(call.state.metadata.name)!);
  const earlier = byBucket(
    (await Promise.all([...byTable].map(([{ routes }, each]) => earlierPlaces(routes, each)))).flat(),
  );
  const found = await markedShares(mark, [...earlier.values()]);
  if (found.length === 0) return [];
  const others = [...byBucket(writes.flatMap(presentPlaces))].filter(([name]) => !earlier.has(name));
  return [...found, ...await markedShares(mark, others.map(([, place]) => place))].map(({ result }) => result);
}
