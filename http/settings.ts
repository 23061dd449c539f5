// The server's settings, from flags and from FRESHET_* variables.
import { KIB, MIB } from "../storage/limits.ts";
import { parseCron } from "./cron.ts";
import { flagLines, type Flags, readFlags, section, UsageError } from "./flags.ts";

const LOG_LEVELS = ["requests", "errors", "off"] as const;
const BYTES_IN_UNIT: ReadonlyMap<string, number> = new Map([["", 1], ["kib", KIB], ["mib", MIB], ["gib", KIB * MIB]]);

export interface ServeOptions {
  /** 0 picks a free one. Default: 8787, or on the edge 8000. */
  port?: number;
  /** Default: 127.0.0.1, or on the edge every address. */
  host?: string;
  /** A path, `":memory:"` or a KV Connect URL. Default: data/freshet.db, or on the edge the attached KV. */
  kv?: string;
  /** A folder or `s3://bucket/prefix`. Default: `lake` beside the KV file, as for `open`, or on the edge none. */
  lake?: string;
  /** The folder for the disk cache's file, or false for no such file. Default: as for `open`. */
  cacheDir?: string | false;
  /** How large that file may grow. Default: as for `open`. */
  cacheBytes?: number;
  /** The admin's bearer token. Without it, only loopback is served. */
  token?: string;
  /** The origins whose pages may call the API. Default: none. */
  cors?: readonly string[];
  /** Default: `requests`. */
  log?: typeof LOG_LEVELS[number];
  /** Whether this is Deno Deploy, where the disk does not last and every address is public. Default: false. */
  edge?: boolean;
  /** When `Deno.cron` runs upkeep on the edge. Default: every minute. */
  cron?: string;
  /** Whether the caller runs upkeep from a cron, so that the server need not do so every minute. Default: false. */
  hasCron?: boolean;
}

const FLAGS: Flags = {
  port: { value: "N", help: "0 picks a free port (FRESHET_PORT, default 8787)" },
  host: { value: "ADDRESS", help: "any but loopback needs a token (FRESHET_HOST, default 127.0.0.1)" },
  kv: { value: "PLACE", help: "a file, :memory: or a KV Connect URL (FRESHET_KV, default data/freshet.db)" },
  lake: { value: "PLACE", help: "a folder or s3://bucket/prefix (FRESHET_LAKE, default beside the file or data/lake)" },
  "cache-dir": { value: "FOLDER", help: "for the disk cache, or off (FRESHET_CACHE_DIR, default beside the KV file)" },
  "cache-bytes": { value: "SIZE", help: "its limit, such as 512MiB (FRESHET_CACHE_BYTES, default 1GiB)" },
  cors: { value: "ORIGINS", help: "origins whose pages may call the API, as a,b or * (FRESHET_CORS, default none)" },
  log: { value: "WHAT", help: "requests, errors or off, as JSON lines on stderr (FRESHET_LOG, default requests)" },
  cron: { value: "SCHEDULE", help: "when upkeep runs on Deno Deploy, in UTC (FRESHET_CRON, default every minute)" },
};

export const SERVE_HELP: string = `Serves Freshet's HTTP API and console.

${section("Options", flagLines(FLAGS))}

With a remote KV and no --cache-dir, the disk cache takes up to 256MiB of the folder for temporary files.
FRESHET_TOKEN is the admin's bearer token. It is not a flag, which other users could see.`;

/** MB and GB are refused, since they mean different sizes to different people. */
function parseCacheBytes(size: string): number {
  const [, count, unit] = /^(\d+(?:\.\d+)?) ?([a-z]*)$/.exec(size.toLowerCase()) ?? [];
  const bytes = Math.floor(Number(count) * (BYTES_IN_UNIT.get(unit) ?? NaN));
  if (Number.isSafeInteger(bytes)) return bytes;
  throw new UsageError(
    `Cannot limit the disk cache to ${JSON.stringify(size)}. Give a number of bytes, KiB, MiB or GiB, such as 512MiB.`,
  );
}

/** A flag wins over its variable, and an empty one counts as unset. */
export function readSettings(args: string[], env: Pick<Deno.Env, "get"> = Deno.env): ServeOptions {
  const { operands, values } = readFlags("serve", FLAGS, args[0] === "--" ? args.slice(1) : args);
  if (operands.length > 0) throw new UsageError(`serve does not expect ${JSON.stringify(operands[0])}.`);
  const setting = (name: string): string | undefined =>
    values.get(name)?.at(-1) || env.get(`FRESHET_${name.toUpperCase().replaceAll("-", "_")}`) || undefined;
  const port = setting("port");
  if (port !== undefined && !(/^\d+$/.test(port) && Number(port) <= 65_535)) {
    throw new UsageError(`Cannot listen on port ${JSON.stringify(port)}. Give a number from 0 to 65535.`);
  }
  const log = LOG_LEVELS.find((level) => level === setting("log"));
  if (log !== setting("log")) {
    throw new UsageError(`Cannot log ${JSON.stringify(setting("log"))}. Give one of ${LOG_LEVELS.join(", ")}.`);
  }
  const cacheDir = setting("cache-dir");
  const cacheBytes = setting("cache-bytes");
  const cron = setting("cron");
  return {
    port: port === undefined ? undefined : Number(port),
    host: setting("host"),
    kv: setting("kv"),
    lake: setting("lake"),
    cacheDir: cacheDir === "off" ? false : cacheDir,
    cacheBytes: cacheBytes === undefined ? undefined : parseCacheBytes(cacheBytes),
    token: setting("token"),
    cors: setting("cors")?.split(",").map((origin) => origin.trim()),
    log,
    edge: Boolean(env.get("DENO_DEPLOY")),
    cron: cron === undefined ? undefined : parseCron(cron),
  };
}
