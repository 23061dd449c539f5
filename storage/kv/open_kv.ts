// Turns the `kv` option into a handle.
import { dirname } from "node:path";
import { FreshetError, invalid } from "../errors.ts";
import { backOff, type Host } from "../host.ts";

export interface OpenedKv {
  readonly kv: Deno.Kv;
  readonly local: boolean;
  /** Closes the handle, unless it is the caller's. */
  close(): void;
}

/** Processes that open a new file together lock each other out for a moment. */
const LOCKED_ATTEMPTS_MAX = 50;

export function isOnEdge(): boolean {
  const allowed = Deno.permissions.querySync({ name: "env", variable: "DENO_DEPLOY" }).state === "granted";
  return allowed && Boolean(Deno.env.get("DENO_DEPLOY"));
}

export async function openKv(where: string | Deno.Kv | undefined, host: Host): Promise<OpenedKv> {
  if (typeof Deno.openKv !== "function") {
    throw invalid('Cannot open Deno KV: run with --unstable-kv, or put "unstable": ["kv"] in your deno.json.');
  }
  // A handle does not say where it leads. Treating it as remote is always safe.
  if (typeof where === "object" && typeof where?.atomic === "function") return { kv: where, local: false, close() {} };
  if (where !== undefined && (typeof where !== "string" || where === "")) {
    throw invalid('Cannot open the database: kv must be a path, ":memory:", a KV Connect URL or a Deno.Kv.');
  }
  const local = where === undefined ? !isOnEdge() : !/^https?:\/\//.test(where);
  for (let attempt = 0;; attempt++) {
    try {
      if (local && where !== undefined && where !== ":memory:") await makeFolder(dirname(where));
      const kv = await Deno.openKv(where);
      return { kv, local, close: () => kv.close() };
    } catch (cause) {
      const why = (cause as Error).message;
      if (!why.includes("database is locked") || attempt === LOCKED_ATTEMPTS_MAX) {
        const name = local ? where ?? "the default KV" : "the remote KV";
        throw new FreshetError("invalid", `Cannot open ${name}: ${why}`, {}, { cause });
      }
      await backOff(host, attempt);
    }
  }
}

async function makeFolder(path: string): Promise<void> {
  try {
    await Deno.mkdir(path, { recursive: true });
  } catch (error) {
    // The caller may have been allowed the file alone. If the folder is missing, opening says so.
    if (!(error instanceof Deno.errors.NotCapable)) throw error;
  }
}
