// Turns the `kv` option into a handle. On Deno Deploy it refuses any KV that would be lost with the instance.
import { dirname, resolve } from "node:path";
import { FreshetError, invalid } from "../errors.ts";
import { backOff, environment, type Host } from "../host.ts";
import { isLocked } from "./failures.ts";
import { keys } from "./keys.ts";

interface OpenedKv {
  readonly kv: Deno.Kv;
  readonly local: boolean;
  /** Closes the handle, unless it is the caller's. */
  close(): void;
}

/** Processes that open a new file together lock each other out for a moment. */
const LOCKED_ATTEMPTS_MAX = 50;
const KV_URL = /^https?:\/\//;
/** A check that always fails: no key has the last versionstamp. */
const FAILING_CHECK: Deno.AtomicCheck = { key: keys.catalog(), versionstamp: "f".repeat(20) };

const ATTACH = "attach a KV to the app (`deno deploy database assign`), and deploy again";

function noKvAttached(): FreshetError {
  return invalid(`Cannot keep data on the edge with no KV attached: every write would be lost. First ${ATTACH}.`);
}

export async function openKv(where: string | Deno.Kv | undefined, host: Host): Promise<OpenedKv> {
  const onEdge = Boolean(environment("DENO_DEPLOY"));
  if (typeof Deno.openKv !== "function") {
    if (onEdge) throw noKvAttached();
    throw invalid('Cannot open Deno KV: run with --unstable-kv, or put "unstable": ["kv"] in your deno.json.');
  }
  if (typeof where === "object" && typeof where?.atomic === "function") {
    if (onEdge && where instanceof Deno.Kv && await isLocal(where)) throw noKvAttached();
    // A handle may be a wrapper around anything. Treating it as remote is always safe.
    return { kv: where, local: false, close() {} };
  }
  if (where !== undefined && (typeof where !== "string" || where === "")) {
    throw invalid('Cannot open the database: kv must be a path, ":memory:", a KV Connect URL or a Deno.Kv.');
  }
  const isUrl = KV_URL.test(where ?? environment("DENO_KV_DEFAULT_PATH") ?? "");
  if (onEdge && where !== undefined && !isUrl) {
    const mend = `Unset FRESHET_KV or leave out the kv option, ${ATTACH}.`;
    throw invalid(`Cannot keep data in ${where} on the edge, where it would not last. ${mend}`);
  }
  const kv = await openHandle(where, isUrl, host);
  const local = !isUrl && await isLocal(kv);
  if (onEdge && local) {
    kv.close();
    throw noKvAttached();
  }
  return { kv, local, close: () => kv.close() };
}

async function openHandle(where: string | undefined, isUrl: boolean, host: Host): Promise<Deno.Kv> {
  for (let attempt = 0;; attempt++) {
    try {
      if (!isUrl && where !== undefined && where !== ":memory:") await makeFolder(dirname(where));
      return await openPath(where);
    } catch (cause) {
      if (!isLocked(cause) || attempt === LOCKED_ATTEMPTS_MAX) {
        const name = isUrl ? "the remote KV" : where ?? "the default KV";
        throw new FreshetError("invalid", `Cannot open ${name}: ${(cause as Error).message}`, {}, { cause });
      }
      await backOff(host, attempt);
    }
  }
}

async function openPath(where: string | undefined): Promise<Deno.Kv> {
  try {
    return await Deno.openKv(where);
  } catch (error) {
    // Deno 2.5 cannot create a file in the working directory by a relative path.
    if (where !== undefined && error instanceof Deno.errors.NotFound) return await Deno.openKv(resolve(where));
    throw error;
  }
}

/**
 * Whether a handle leads to a file or to memory. Deno takes that from variables which we may not be allowed to read, so
 * the handle is asked: a remote one throws on a queue message without sending it, and a local one fails the check.
 * Nothing is stored either way.
 */
async function isLocal(kv: Deno.Kv): Promise<boolean> {
  try {
    await kv.atomic().check(FAILING_CHECK).enqueue(null).commit();
    return true;
  } catch (error) {
    return isLocked(error);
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
