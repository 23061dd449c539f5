// Opens the embedded engine.
import { dirname, join } from "node:path";
import { invalid } from "../../storage/errors.ts";
import { lazy } from "../../storage/formats/source.ts";
import { type Host, systemHost } from "../../storage/host.ts";
import { openKv } from "../../storage/kv/open_kv.ts";
import { Store } from "../../storage/kv/store.ts";
import type { ObjectStore } from "../../storage/lake/object_store.ts";
import { MIB } from "../../storage/limits.ts";
import { noDiskCache } from "../../storage/runs/cache.ts";
import { openCacheFile } from "../../storage/runs/cache_file.ts";
import { type CacheFile, DiskCache } from "../../storage/runs/disk_cache.ts";
import { show } from "../../storage/schema/untrusted.ts";
import { defaultTuning, MEMORY_BYTES_DEFAULT, newContext, type Tuning } from "../context.ts";
import type { Lake } from "../lake/port.ts";
import { EmbeddedDatabase } from "./database.ts";
import { Engine } from "./engine.ts";
import type { Database } from "./types.ts";

/** Where and how to run. */
export interface OpenOptions {
  /** A path, `":memory:"`, a KV Connect URL or a `Deno.Kv`, which stays open. Default: `Deno.openKv()`. */
  kv?: string | Deno.Kv;
  /** A folder or `s3://bucket/prefix`. Default: `lake` beside the KV file, or else `data/lake`. */
  lake?: string;
  /** How long replaced and trimmed data stays for scans and snapshots that are under way. Default: an hour. */
  graceMs?: number;
  /** The budget for caches, buffers and queued writes. Default: 128 MiB. */
  memoryBytes?: number;
  /**
   * The folder for a file that caches what memory has no room for, or false for no such file. Default: the KV file's
   * folder, or with another KV the system's folder for temporary files.
   */
  cacheDir?: string | false;
  /** How large that file may grow. Default: 1 GiB, or 256 MiB in the folder for temporary files. */
  cacheBytes?: number;
  /** How long a call waits for a remote KV, or for room in the write queue. Default: 10,000. */
  timeoutMs?: number;
  /** Whether upkeep runs in the background. Without it, call `maintain()`. Default: true. */
  upkeep?: boolean;
  /** Told of failures of background upkeep, which tries again by itself. Default: `console.error`. */
  onError?: (error: unknown) => void;
}

/** What tests and benchmarks may put in place of the real thing. */
export interface Injected {
  readonly host?: Host;
  /** Whether to treat KV as a local file. */
  readonly local?: boolean;
  readonly tuning?: Partial<Tuning>;
  readonly lake?: ObjectStore;
  readonly cacheFile?: () => CacheFile;
}

const loadLake = lazy(() => import("../lake/mod.ts"));

const MINIMUMS = { graceMs: 0, memoryBytes: MIB, cacheBytes: 0, timeoutMs: 1 } as const;
const NAMES: readonly string[] = ["kv", "lake", "cacheDir", "upkeep", "onError", ...Object.keys(MINIMUMS)];

function checkOptions(options: OpenOptions): void {
  if (typeof options !== "object" || options === null) {
    throw invalid(`Cannot open ${show(options)}: pass options, such as { kv: "data/freshet.db" }.`);
  }
  const unknown = Object.keys(options).find((name) => !NAMES.includes(name));
  if (unknown) throw invalid(`Cannot open with the option ${show(unknown)}. The options are ${NAMES.join(", ")}.`);
  for (const [name, least] of Object.entries(MINIMUMS)) {
    const value = options[name as keyof typeof MINIMUMS];
    if (value === undefined || (Number.isFinite(value) && value >= least)) continue;
    throw invalid(`Cannot open with ${name} ${show(value)}: use a number from ${least}.`);
  }
  const { cacheDir } = options;
  if (cacheDir !== undefined && cacheDir !== false && (typeof cacheDir !== "string" || cacheDir === "")) {
    throw invalid(`Cannot open with cacheDir ${show(cacheDir)}: give a folder, or false for no cache on disk.`);
  }
}

/** The folder for temporary files may be small, or lie in memory, so it gets less. */
function diskCache(options: OpenOptions, kvFolder: string | undefined, { cacheFile }: Injected): DiskCache {
  const { cacheDir = kvFolder, cacheBytes = (cacheDir === undefined ? 256 : 1024) * MIB } = options;
  if (cacheDir === false || (cacheDir === undefined && options.kv === ":memory:")) return noDiskCache();
  return new DiskCache(cacheBytes, cacheFile ?? (() => openCacheFile(cacheDir)));
}

export async function openWith(options: OpenOptions, injected: Injected): Promise<EmbeddedDatabase> {
  checkOptions(options);
  const { host = systemHost } = injected;
  const { kv, local, close } = await openKv(options.kv, host);
  const defaults = defaultTuning(options.memoryBytes ?? MEMORY_BYTES_DEFAULT, injected.local ?? local);
  const { graceMs = defaults.graceMs, timeoutMs = defaults.timeoutMs, upkeep = true } = options;
  const tuning = { ...defaults, graceMs, timeoutMs, writersFlush: !upkeep, ...injected.tuning };
  const store = new Store(kv, host, { local: injected.local ?? local, timeoutMs: tuning.timeoutMs });
  const isFile = local && typeof options.kv === "string" && options.kv !== ":memory:";
  const kvFolder = isFile ? dirname(options.kv as string) : undefined;
  const location = injected.lake ?? options.lake ?? join(kvFolder ?? "data", "lake");
  let opened: Lake | undefined;
  const lake = async (): Promise<Lake> => {
    const { IcebergLake } = await loadLake();
    opened ??= new IcebergLake(location, host);
    return opened;
  };
  const onError = options.onError ?? ((error: unknown) => console.error("Freshet's upkeep failed:", error));
  const disk = diskCache(options, kvFolder, injected);
  const release = (): void => {
    disk.close();
    close();
  };
  const context = newContext(store, tuning, disk);
  return new EmbeddedDatabase(new Engine(context, { background: upkeep, lake, onError }, release));
}

/**
 * Opens a database in this process. Any number of processes may open the same KV.
 *
 * ```ts
 * await using db = await open({ kv: "data/freshet.db" });
 * ```
 */
export function open(options: OpenOptions = {}): Promise<Database> {
  return openWith(options, {});
}
