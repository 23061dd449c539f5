// A job writes numbered batches exactly once, however long it is interrupted: a view, a rollup, or an import with a key.
// Its record names the batch under way. That batch's idempotency marks do not expire, and its appends check the
// record, so an instance that is slow to hear of the next batch cannot apply the last one again.
import { createHash } from "node:crypto";
import type { ByteString } from "../../storage/byte_string.ts";
import { decodeRecord } from "../../storage/kv/records.ts";
import type { TableState } from "./table_state.ts";

/** How far a batch has come that was too much for one write. */
export interface Pieces {
  /** Of the piece under way. Piece 0 is the whole batch, unless that was opened in pieces. */
  readonly number: number;
  /** The batch's rows that earlier pieces did not store, as a bitmap in base64. */
  readonly left: string;
  /** The piece is the first this many of them. */
  readonly size: number;
  /** Rows of earlier pieces that could not merge. */
  readonly skipped: number;
  /** The piece is too much as well, and nobody may write it any more. */
  readonly stopped?: true;
}

export interface JobRecord {
  readonly batch: number;
  /** When the batch was opened, if it is open. */
  readonly openedAt?: number;
  readonly pieces?: Pieces;
}

/** The job that feeds a view or a rollup. */
export const FEEDER_JOB = "rollup";

/** A short name for a user's idempotency key. */
export function keyDigest(key: string): string {
  return createHash("sha256").update(key).digest("base64url").slice(0, 24);
}

/** No user's key starts with the byte 255, which UTF-8 never has. */
export function jobMark(name: string, { batch, pieces }: JobRecord): ByteString {
  return `\xff${name}:${batch}${pieces?.number ? `.${pieces.number}` : ""}`;
}

/** The marks of the batches that are open. */
export async function openMarks({ blobs, keys }: TableState): Promise<ByteString[]> {
  return (await Array.fromAsync(blobs.store.list(keys.all("job")))).flatMap(({ key, value }) => {
    const record = decodeRecord<JobRecord>(value);
    return record.openedAt === undefined ? [] : [jobMark(key.at(-1) as string, record)];
  });
}
