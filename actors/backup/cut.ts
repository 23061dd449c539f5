// Moves tables' moments so that none parts an atomic commit. Such a commit has one versionstamp in the feed of each
// table that it wrote to. The _cut_ is the highest versionstamp among the moments, and a backup holds exactly those
// commits across tables that are at or before it. A table that has one between its own moment and the cut is moved to
// the cut. So is any other whose records allow it, and the rest stay where they are.
//
// A table's job records and layout must be right for the cut too. They are if, read again afterwards, they have not
// changed. A table where they have is _busy_: all the busy tables are read anew, their busiest jobs last and at one
// instant, and that gives a later cut. It is never later than that instant, since it is a versionstamp that was read.
import { backOff, type Host } from "../../storage/host.ts";
import type { Stamp } from "../../storage/kv/keys.ts";
import { mapConcurrently } from "../../storage/map_concurrently.ts";
import { rereadBusyJobs } from "./busy_jobs.ts";
import { keepsChanging, MOMENT_ATTEMPTS_MAX, readProgress, stillHolds, type TableProgress } from "./progress.ts";
import { spansTablesBetween, stampAt, versionstampOf } from "./stamps.ts";

interface PlacedTable {
  progress: TableProgress;
  /** It only ever goes on to a later one of these. */
  role: "stays" | "moves" | "busy";
  /** While it stays: its feed has no commit across tables from its moment up to here. */
  searched: Stamp;
}

export interface Alignment {
  /** In the order given. */
  readonly aligned: readonly TableProgress[];
  /** A versionstamp, or empty if no table has had a commit. */
  readonly cut: string;
}

/** `own` has every table at a moment of its own, with no view or rollup ahead of its source. */
export async function alignMoments(host: Host, own: readonly TableProgress[], signal: AbortSignal): Promise<Alignment> {
  const tables = own.map((progress): PlacedTable => ({ progress, role: "stays", searched: progress.stamp }));
  for (let attempt = 0; attempt < MOMENT_ATTEMPTS_MAX; attempt++) {
    signal.throwIfAborted();
    if (!await readTogether(withRole(tables, "busy"), signal)) {
      await backOff(host, attempt, 20);
      continue;
    }
    const cut = tables.map(({ progress }) => versionstampOf(progress)).reduce((a, b) => a > b ? a : b, "");
    await mapConcurrently(withRole(tables, "stays"), (table) => moveIfParted(table, cut));
    const moving = withRole(tables, "moves");
    const holds = await mapConcurrently(moving, ({ progress }) => stillHolds(progress));
    const changed = moving.filter((_, at) => !holds[at]);
    if (changed.length === 0) {
      await mapConcurrently(withRole(tables, "stays"), (table) => moveIfQuiet(table, cut));
      return { aligned: tables.map((table) => placed(table, cut)), cut };
    }
    for (const table of changed) markBusy(table, tables);
  }
  const names = withRole(tables, "busy").map(({ progress }) => progress.table.name).join(", ");
  throw keepsChanging(`atomic commits tie ${names} to one instant, and their imports, views, rollups or layouts`);
}

function withRole(tables: readonly PlacedTable[], role: PlacedTable["role"]): PlacedTable[] {
  return tables.filter((table) => table.role === role);
}

/** Reads the tables anew. Returns whether all their records held at one instant, after all of their moments. */
async function readTogether(busy: readonly PlacedTable[], signal: AbortSignal): Promise<boolean> {
  const fresh = await mapConcurrently(busy, ({ progress }) => readProgress(progress.table, signal));
  const readings = await rereadBusyJobs(fresh);
  if (!readings) return false;
  readings.forEach(({ progress }, at) => busy[at].progress = progress);
  const holds = await mapConcurrently(readings, ({ progress, covers }) => stillHolds(progress, covers));
  return !holds.includes(false);
}

async function moveIfParted(table: PlacedTable, cut: string): Promise<void> {
  if (cut === "") return;
  const { blobs, keys, current } = table.progress.state;
  const through = stampAt(current.era, cut);
  if (await spansTablesBetween(blobs.store, keys, table.searched, through)) table.role = "moves";
  table.searched = through;
}

/** A commit may have checked a row here and written elsewhere, which leaves no sign in this table's feed. */
async function moveIfQuiet(table: PlacedTable, cut: string): Promise<void> {
  if (versionstampOf(table.progress) < cut && await stillHolds(table.progress)) table.role = "moves";
}

/** A view or rollup that is read anew may have read its source past that one's moment, but not past the cut. */
function markBusy(table: PlacedTable, tables: readonly PlacedTable[]): void {
  table.role = "busy";
  const sourceId = table.progress.state.metadata.source?.sourceId;
  const source = tables.find(({ progress }) => progress.state.current.id === sourceId);
  if (source?.role === "stays") source.role = "moves";
}

function placed({ progress, role }: PlacedTable, cut: string): TableProgress {
  if (role === "stays" || cut === "") return progress;
  return { ...progress, stamp: stampAt(progress.state.current.era, cut) };
}
