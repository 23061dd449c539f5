// The server's settings, from flags and from FRESHET_* variables.
import { parseArgs } from "node:util";
import { invalid } from "../storage/errors.ts";

export const LOG_LEVELS = ["requests", "errors", "off"] as const;

export interface ServeOptions {
  /** 0 picks a free one. Default: 8787, or on the edge 8000. */
  port?: number;
  /** Default: 127.0.0.1, or on the edge every address. */
  host?: string;
  /** A path, `":memory:"` or a KV Connect URL. Default: data/freshet.db, or on the edge the attached KV. */
  kv?: string;
  /** A folder or `s3://bucket/prefix`. Default: `lake` beside the KV file, as for `open`, or on the edge none. */
  lake?: string;
  /** The admin's bearer token. Without it, only loopback is served. */
  token?: string;
  /** The origins whose pages may call the API. Default: none. */
  cors?: readonly string[];
  /** Default: `requests`. */
  log?: typeof LOG_LEVELS[number];
  /** Whether this is Deno Deploy, where the disk does not last and every address is public. Default: false. */
  edge?: boolean;
}

export const SERVE_HELP = `Serves Freshet's HTTP API and console.

  --port N        FRESHET_PORT   0 picks a free port (default 8787)
  --host ADDRESS  FRESHET_HOST   any but loopback needs a token (default 127.0.0.1)
  --kv PLACE      FRESHET_KV     a file, :memory: or a KV Connect URL (default data/freshet.db)
  --lake PLACE    FRESHET_LAKE   a folder or s3://bucket/prefix (default lake beside the KV file, or data/lake)
  --cors ORIGINS  FRESHET_CORS   origins whose pages may call the API, as a,b or * (default none)
  --log WHAT      FRESHET_LOG    requests, errors or off, as JSON lines on stderr (default requests)
                  FRESHET_TOKEN  the admin's bearer token; not a flag, which other users could see`;

const FLAGS = ["port", "host", "kv", "lake", "cors", "log"] as const;

function readFlags(args: string[]): Partial<Record<typeof FLAGS[number], string>> {
  try {
    const options = Object.fromEntries(FLAGS.map((name) => [name, { type: "string" as const }]));
    return parseArgs({ args: args[0] === "--" ? args.slice(1) : args, options }).values;
  } catch (error) {
    throw invalid(`Cannot start: ${(error as Error).message.split(/\.\s/)[0]}. See --help.`);
  }
}

/** A flag wins over its variable, and an empty one counts as unset. */
export function readSettings(args: string[], env: Pick<Deno.Env, "get"> = Deno.env): ServeOptions {
  const flags = readFlags(args);
  const [port, host, kv, lake, cors, logText] = FLAGS.map((name) =>
    flags[name] || env.get(`FRESHET_${name.toUpperCase()}`) || undefined
  );
  if (port !== undefined && !(/^\d+$/.test(port) && Number(port) <= 65_535)) {
    throw invalid(`Cannot listen on port ${JSON.stringify(port)}. Give a number from 0 to 65535.`);
  }
  const log = LOG_LEVELS.find((level) => level === logText);
  if (log !== logText) throw invalid(`Cannot log ${JSON.stringify(logText)}. Give one of ${LOG_LEVELS.join(", ")}.`);
  return {
    port: port === undefined ? undefined : Number(port),
    host,
    kv,
    lake,
    token: env.get("FRESHET_TOKEN") || undefined,
    cors: cors?.split(",").map((origin) => origin.trim()),
    log,
    edge: Boolean(env.get("DENO_DEPLOY")),
  };
}
