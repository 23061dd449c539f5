// Bounds the pages of changes that an instance builds at once for its users. The others wait their turn, and a page
// holds its place only while it is read from KV, so no reader can keep another waiting.
import { collectIfWorthwhile } from "../../storage/garbage.ts";
import { KIB } from "../../storage/limits.ts";
import type { Context } from "../context.ts";

/** A smaller page takes no place, so that live followers do not wait behind readers that catch up. */
const FREE_BYTES = 128 * KIB;

/** Runs `build`, for a page of about `bytes`, once there is room. */
export async function inPageRoom<T>(context: Context, bytes: number, build: () => Promise<T>): Promise<T> {
  if (bytes <= FREE_BYTES) return build();
  using _reservation = await context.rooms.feedPages.enter(bytes);
  collectIfWorthwhile();
  return await build();
}
