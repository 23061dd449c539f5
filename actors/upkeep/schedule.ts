// Which tables have work for upkeep. It is one range of keys, so a pass finds them all with one read.
//
//   write note   the table has been written to lately. Writers set it: see storage/kv/write_notes.ts
//   lake note    the table's lake lags, though by no more than it may. It takes the place of a write note that has
//                ended, and only `maintain()` heeds it
//   alarm        the table has work from this time on. Only those whose time has come are read. Its value is a
//                deadline, until which routine passes may leave the work: see patience.ts
//   roll call    when a pass last took every table for due
//
// A pass visits each table that has a note or an alarm. Only afterwards does it remove them, in one commit with the
// alarm for the table's next work, and only if nobody has written them again. So a pass that is killed loses nothing.
//
// Release 0.1 writes no notes, and a wrong clock may set an alarm late. The roll call is the net under both: it is held
// on first meeting a database and then daily, so no work is more than a day late. Work that is further off than that
// needs no alarm.
import { isFarAhead } from "../../storage/host.ts";
import { inCommits } from "../../storage/kv/commit.ts";
import { keys, under } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { Found } from "../../storage/kv/store.ts";
import { writeNote } from "../../storage/kv/write_notes.ts";
import { type Context, HOUR_MS } from "../context.ts";
import { alarm, NOTE_LASTS_MS } from "../metadata/alarm.ts";
import { listTables } from "../metadata/catalog.ts";
import type { NextWork } from "./next_work.ts";

export const ROLL_CALL_MS: number = 24 * HOUR_MS;
const KEYS_A_LIST = 512;
/** One commit checks each key that it removes, and some KV servers take no more. */
const CHECKS_MAX = 10;
/** What a lake note has where a write note has its time. */
const LAKE_NOTE_TIME = -1;

/** A table that may be due, and what says so. */
export interface DueTable {
  readonly name: string;
  note?: Found;
  /** Oldest first. */
  readonly alarms: Found[];
}

export interface Schedule {
  readonly tables: DueTable[];
  /** The time of the last roll call, if there has been one. */
  readonly rollCall: number | undefined;
}

/** A time that is damaged counts as long past, which only makes upkeep look sooner. */
function timeIn({ value }: Found): number {
  try {
    return Number(decodeRecord<number>(value)) || 0;
  } catch {
    return 0;
  }
}

function alarmTime({ key }: Found): number {
  return key.at(-2) as number;
}

/** From this time on, no write relies on the note. */
function noteEnd(note: Found): number {
  return timeIn(note) + NOTE_LASTS_MS;
}

function hasWriteNote({ note }: DueTable): boolean {
  return note !== undefined && timeIn(note) !== LAKE_NOTE_TIME;
}

/** The earliest deadline of the table's alarms, or Infinity. */
export function deadlineOf({ alarms }: DueTable): number {
  return alarms.reduce((first, entry) => Math.min(first, Math.max(alarmTime(entry), timeIn(entry))), Infinity);
}

export interface Manner {
  /** Brings every lake up to date, and takes over work that another instance has in hand. */
  readonly force: boolean;
  /** Nobody has asked for this pass, so it leaves work until its deadline. */
  readonly routine: boolean;
}

export function isDue(table: DueTable, { force, routine }: Manner, now: number): boolean {
  if (force ? table.note : hasWriteNote(table)) return true;
  return routine ? deadlineOf(table) <= now : table.alarms.length > 0;
}

/** Since when the table has been waiting for a visit. It is in the future while its work may wait. */
export function waitingSince(table: DueTable): number {
  return Math.min(hasWriteNote(table) ? noteEnd(table.note!) : Infinity, deadlineOf(table));
}

export async function readSchedule({ store, host }: Context): Promise<Schedule> {
  const span = { start: under(keys.schedule()).start, end: keys.alarm(Math.floor(host.now()) + 1, "") };
  const tables = new Map<string, DueTable>();
  let rollCall: number | undefined;
  for await (const entries of store.batches(span, KEYS_A_LIST)) {
    for (const entry of entries) {
      if (entry.key.length === keys.rollCall().length) {
        rollCall = timeIn(entry);
        continue;
      }
      const name = entry.key.at(-1) as string;
      const table = tables.get(name) ?? { name, alarms: [] };
      tables.set(name, table);
      if (typeof entry.key.at(-2) === "number") table.alarms.push(entry);
      else table.note = entry;
    }
  }
  return { tables: [...tables.values()], rollCall };
}

export function isRollCallDue({ host }: Context, { rollCall }: Schedule): boolean {
  return rollCall === undefined || host.now() >= rollCall + ROLL_CALL_MS || isFarAhead(host, rollCall);
}

/** The tables that are due, and all the others. */
export async function callRoll(context: Context, { tables, rollCall }: Schedule): Promise<DueTable[]> {
  const names = await listTables(context);
  // A database with no tables keeps nothing.
  if (names.length === 0 && rollCall !== undefined) await context.store.deleteKeys([keys.rollCall()]);
  const due = new Set(tables.map(({ name }) => name));
  return [...tables, ...names.filter((name) => !due.has(name)).map((name) => ({ name, alarms: [] }))];
}

/** Records a roll call that began at `time`. The tables that it has `missed` are left to later passes. */
export async function endRollCall({ store }: Context, time: number, missed: readonly DueTable[]): Promise<void> {
  const puts = missed.filter(({ alarms }) => alarms.length === 0).map(({ name }) => alarm(name, time));
  puts.push([keys.rollCall(), encodeRecord(time)]);
  for (const sets of inCommits(puts, (size, [key, value]) => size.add(key, value.length))) {
    await store.tryCommit("schedule upkeep", { sets });
  }
}

/** For a table whose visit has failed. Its writers may keep its note new, so only an alarm shows how long it waits. */
export async function markOverdue({ store, host }: Context, table: DueTable): Promise<void> {
  const now = host.now();
  if (deadlineOf(table) > now) await store.tryCommit("schedule upkeep", { sets: [alarm(table.name, now)] });
}

/** Whether the table's write note must outlast a visit that starts at `time`, and so will bring upkeep back. */
export function keepsNote({ note }: DueTable, time: number): boolean {
  return note !== undefined && time < noteEnd(note);
}

/**
 * The next work of a table that keeps its note. The note brings passes back, but writers may keep it new. This alarm
 * ends the wait for their chores, and shows in the backlog if passes stop.
 */
export function whileWritten(now: number, waitMs: number): NextWork {
  return { time: now, deadline: now + Math.max(waitMs, NOTE_LASTS_MS), lakeLags: false };
}

/**
 * Takes a table off the schedule after a visit, and sets an alarm for its `next` work. `keepNote` is what `keepsNote`
 * said before the visit. `waitMs` is the table's patience, and undefined if there is no such table.
 */
export async function reschedule(
  context: Context,
  table: DueTable,
  keepNote: boolean,
  next: NextWork,
  waitMs?: number,
): Promise<void> {
  const { store, host } = context;
  const { name, note, alarms } = table;
  const nextAlarm = next.time < host.now() + ROLL_CALL_MS ? alarm(name, next.time, next.deadline) : undefined;
  const standing = alarms.find((entry) => alarmTime(entry) === nextAlarm?.[0].at(-2));
  const isNoteSpent = note !== undefined && !keepNote && !next.lakeLags;
  const spent = [...isNoteSpent ? [note] : [], ...alarms.filter((entry) => entry !== standing)];
  // A standing alarm is written again too, so that a slower pass which read it cannot remove it.
  let sets = nextAlarm ? [nextAlarm] : [];
  // A writer whose clock is slow may still be relying on a note that seems to have ended. It stops within a note's life
  // from now, whatever its clock says, so the table gets one more visit then.
  if (hasWriteNote(table) && !keepNote && waitMs !== undefined) {
    const time = host.now() + NOTE_LASTS_MS;
    if (Math.floor(time) !== Math.floor(next.time)) sets.push(alarm(name, time, time + waitMs));
  }
  const remove = async (checks: readonly Found[]): Promise<boolean> => {
    const hasLanded = await store.tryCommit("schedule upkeep", { checks, deletes: checks.map(({ key }) => key), sets });
    if (hasLanded) sets = [];
    return hasLanded;
  };
  for (let at = 0; at < spent.length; at += CHECKS_MAX) {
    const checks = spent.slice(at, at + CHECKS_MAX);
    if (await remove(checks)) continue;
    // A note that was written again stays, as a view's is by the pass that feeds it. The alarms are spent all the same.
    const others = checks.filter((entry) => entry !== note);
    if (others.length === checks.length || others.length === 0 || !await remove(others)) break;
  }
  if (sets.length > 0) await store.tryCommit("schedule upkeep", { sets });
  if (!keepNote && next.lakeLags) {
    const checks = [note ?? { key: keys.writeNote(name), versionstamp: null }];
    await store.tryCommit("schedule upkeep", { checks, sets: [writeNote(name, LAKE_NOTE_TIME)] });
  }
  // Otherwise a clock far ahead would have the table visited by every pass until that time.
  if (note && keepNote && isFarAhead(host, timeIn(note))) {
    await store.tryCommit("schedule upkeep", { checks: [note], sets: [writeNote(name, host.now())] });
  }
}
