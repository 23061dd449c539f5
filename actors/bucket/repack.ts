// Joins neighbouring tiny entries into one compressed entry. The commit that writes it deletes them: a reader lists
// from its position and finds whichever covers it, and both say the same, so no grace period is needed.
import type { Layout } from "../../storage/codec/columns.ts";
import { Stage } from "../../storage/kv/blobs.ts";
import { type Commit, type Put, together } from "../../storage/kv/commit.ts";
import type { Cell } from "../../storage/schema/types.ts";
import type { BucketAddress } from "../wal/address.ts";
import { encodeBody, encodeEntry, INLINE_BYTES_MAX, TINY_BYTES, TINY_ROWS, type WalEntry } from "../wal/entry.ts";
import type { Head } from "../wal/head.ts";
import { inlineOrAside } from "../wal/large_body.ts";
import { readEntries } from "../wal/log_reader.ts";
import type { Manifest, ManifestEdit } from "../wal/manifest.ts";

const PACK_BYTES_MAX = 128 << 10;
const PACK_ENTRIES_MAX = 600;
const PACK_POSITIONS_MAX = 2048;
/** For a log table, whose filtered scans read an entry whole or not at all. */
const PACK_ROWS_MAX = 1024;
/** Joining fewer saves less than its commit costs. */
const PACK_ENTRIES_MIN = 8;

function isTiny({ blob, columns, storedBytes, firstPosition, endPosition }: WalEntry): boolean {
  return !blob && Math.max(columns.plainBytes, storedBytes) < TINY_BYTES &&
    endPosition - firstPosition < PACK_POSITIONS_MAX / 2;
}

/** Whether a log table's entry has few enough rows to join. One that has been joined before may fill up further. */
function hasFewRows({ columns, firstPosition, endPosition }: WalEntry): boolean {
  return columns.length < (endPosition - firstPosition > 1 ? PACK_ROWS_MAX / 2 : TINY_ROWS);
}

interface TinyEntries {
  readonly entries: readonly WalEntry[];
  /** Nothing else below this position is left to join. */
  readonly packed: number;
}

/** The first stretch of tiny entries that is worth joining. */
async function findTinyEntries({ blobs, shard, keyed }: BucketAddress, manifest: Manifest): Promise<TinyEntries> {
  let packed = repackStart(manifest);
  let entries: WalEntry[] = [];
  let bytes = 0;
  for await (const [entry] of readEntries(blobs, shard, packed, manifest.flushed)) {
    const tiny = isTiny(entry) && (keyed || hasFewRows(entry));
    if (tiny) {
      entries.push(entry);
      bytes += Math.max(entry.columns.plainBytes, entry.storedBytes);
      const positions = entry.endPosition - entries[0].firstPosition;
      const rows = entry.firstOffset + entry.columns.length - entries[0].firstOffset;
      const hasRoom = bytes < PACK_BYTES_MAX && entries.length < PACK_ENTRIES_MAX && positions < PACK_POSITIONS_MAX;
      if (hasRoom && (keyed || rows < PACK_ROWS_MAX)) continue;
    }
    if (entries.length >= PACK_ENTRIES_MIN) return { entries, packed: entry.endPosition };
    entries = [];
    bytes = 0;
    packed = entry.endPosition;
  }
  return { entries: entries.length < PACK_ENTRIES_MIN ? [] : entries, packed };
}

async function packing(address: BucketAddress, entries: readonly WalEntry[]): Promise<Commit> {
  const { blobs, shard } = address;
  const layouts = new Map<number, Layout>(entries.flatMap(({ columns }) => columns.layouts()));
  const columns = [...layouts].map(([id, layout]) => {
    const cells: Cell[] = [];
    for (const entry of entries) {
      const part = entry.columns.cells(id);
      for (let row = 0; row < part.length; row++) cells.push(part[row]);
    }
    return { id, layout, cells };
  });
  const length = entries.reduce((sum, entry) => sum + entry.columns.length, 0);
  const { body } = encodeBody(entries.flatMap((entry) => entry.notes), { length, columns }, new Map());
  const { firstPosition, firstOffset } = entries[0];
  const extent = { firstPosition, firstOffset, positions: entries.at(-1)!.endPosition - firstPosition };
  const stage = new Stage(blobs);
  const sets: Put[] = [];
  const placed = body.length <= INLINE_BYTES_MAX ? inlineOrAside(address, body, sets) : stage.addBlob(body);
  const deletes = entries.map((entry) => blobs.keys.entry(shard, entry.endPosition - 1));
  sets.push([deletes.pop()!, encodeEntry(extent, placed)]);
  return together({ sets, deletes }, await stage.publishing());
}

export interface Repacking {
  readonly edit: ManifestEdit;
  /** With none, the edit only says how far there is nothing to join. */
  readonly commit: Commit | undefined;
}

export function repackStart({ packed, logStart }: Manifest): number {
  return Math.max(packed, logStart.position);
}

/** The next stretch of flushed entries to repack, if any is due. */
export async function planRepacking(
  address: BucketAddress,
  manifest: Manifest,
  head: Head,
): Promise<Repacking | undefined> {
  const start = repackStart(manifest);
  // Reading large entries only to learn that they are large would cost as much as writing them did.
  if (head.tiny <= start || manifest.flushed - start < PACK_ENTRIES_MIN) return undefined;
  const { entries, packed } = await findTinyEntries(address, manifest);
  if (entries.length === 0 && packed === start) return undefined;
  // Two repackings of one stretch could each delete what the other wrote, so the manifest lets only one through.
  const edit: ManifestEdit = ({ repacks, logStart }) =>
    repacks === manifest.repacks && logStart.position <= start ? { packed, repacks: repacks + 1 } : undefined;
  return { edit, commit: entries.length > 0 ? await packing(address, entries) : undefined };
}
