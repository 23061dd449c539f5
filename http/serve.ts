// Runs the HTTP API as a server: opens the database, listens, and drains.
import type { EmbeddedDatabase } from "../actors/api/database.ts";
import { openWith } from "../actors/api/open.ts";
import { invalid } from "../storage/errors.ts";
import { openCacheFile } from "../storage/runs/cache_file.ts";
import { createHandler, type Handler } from "./handler.ts";
import { failureFields, type Log, LogWriter } from "./log.ts";
import { isLoopback } from "./origins.ts";
import type { ServeOptions } from "./settings.ts";

export interface Server extends AsyncDisposable {
  readonly url: string;
  readonly db: EmbeddedDatabase;
  readonly log: Log;
  /** Refuses new requests, gives those under way three seconds, and closes the database. */
  close(): Promise<void>;
}

// Deno Deploy kills an instance five seconds after it asks it to stop. These add up to less.
const REQUESTS_DRAIN_MS = 3000;
const REPLIES_DRAIN_MS = 500;
const DATABASE_DRAIN_MS = 500;
const LOG_DRAIN_MS = 200;

/** Waits for `work`, but no longer than `ms`. Nothing acknowledged depends on a clean stop. */
async function within(ms: number, work: Promise<unknown>): Promise<void> {
  const timeUp = Promise.withResolvers<void>();
  const timer = setTimeout(timeUp.resolve, ms);
  await Promise.race([work, timeUp.promise]).finally(() => clearTimeout(timer));
}

function checkSafe({ edge, token, lake }: ServeOptions, host: string): void {
  if (!token && (edge || !isLoopback(host))) {
    throw invalid(`Cannot serve ${edge ? "on the edge" : `on ${host}`} without a token. Set FRESHET_TOKEN.`);
  }
  if (edge && lake !== undefined && !lake.startsWith("s3://")) {
    throw invalid(`Cannot keep the lake in ${lake} on the edge, where it would not last. Use s3://bucket/prefix.`);
  }
}

/** The engine would do without a folder that it cannot use, so a mistyped one would only make the server slow. */
function checkCacheDir(folder: string): void {
  try {
    openCacheFile(folder).close();
  } catch (error) {
    const cause = (error as Error).message.replace(/\.$/, "");
    throw invalid(`Cannot keep the disk cache in ${folder}: ${cause}. Choose another --cache-dir, or off.`);
  }
}

function listen(hostname: string, port: number, handler: Handler): Deno.HttpServer<Deno.NetAddr> {
  try {
    return Deno.serve({ hostname, port, onListen() {} }, handler);
  } catch (error) {
    throw invalid(
      `Cannot listen on ${hostname}:${port}: ${(error as Error).message}. Choose another --port or --host.`,
    );
  }
}

export async function serve(options: ServeOptions = {}): Promise<Server> {
  const { edge = false, token, cors, log: logLevel = "requests" } = options;
  const { host = edge ? "0.0.0.0" : "127.0.0.1", port = edge ? 8000 : 8787 } = options;
  const { kv = edge ? undefined : "data/freshet.db", lake, cacheDir, cacheBytes } = options;
  checkSafe(options, host);
  if (cacheDir) checkCacheDir(cacheDir);

  const writer = new LogWriter(Deno.stderr);
  const log: Log = (entry) => {
    if (logLevel === "off" || (logLevel === "errors" && entry.level !== "error")) return;
    // Deno Deploy collects what goes through the console.
    if (edge) console[entry.level](JSON.stringify(entry));
    else writer.add(entry);
  };
  const onError = (error: unknown): void =>
    log({ time: Date.now(), level: "error", event: "upkeep_failed", ...failureFields(error) });

  const db = await openWith({ kv, lake, cacheDir, cacheBytes, onError }, {});
  if (options.hasCron) db.engine.upkeep.stopTicking();
  const stopping = new AbortController();
  const idle = Promise.withResolvers<void>();
  let underWay = 0;
  let server: Deno.HttpServer<Deno.NetAddr>;
  try {
    const handler = createHandler(db, { token, public: true, loopbackOnly: true, cors, log, signal: stopping.signal });
    server = listen(host.replace(/^\[|\]$/g, ""), port, async (request) => {
      underWay++;
      try {
        return await handler(request);
      } finally {
        underWay--;
        if (underWay === 0 && stopping.signal.aborted) idle.resolve();
      }
    });
  } catch (error) {
    await db.close();
    throw error;
  }

  async function drain(): Promise<void> {
    log({ time: Date.now(), level: "info", event: "stopping" });
    stopping.abort();
    // Deno's shutdown breaks a body that is still arriving, so requests under way go first.
    if (underWay > 0) await within(REQUESTS_DRAIN_MS, idle.promise);
    await within(REPLIES_DRAIN_MS, server.shutdown());
    await within(DATABASE_DRAIN_MS, db.close().catch(onError));
    await within(LOG_DRAIN_MS, writer.flush());
  }
  let drained: Promise<void> | undefined;
  function close(): Promise<void> {
    drained ??= drain();
    return drained;
  }
  const { hostname = host, port: boundPort } = server.addr;
  const url = `http://${hostname.includes(":") ? `[${hostname}]` : hostname}:${boundPort}`;
  return { url, db, log, close, [Symbol.asyncDispose]: close };
}

/** Serves as the process's whole job: prints the URL, and on SIGINT or SIGTERM drains and exits. */
export async function runServer(options: ServeOptions): Promise<Server> {
  const server = await serve(options);
  const signals: Deno.Signal[] = Deno.build.os === "windows" ? ["SIGINT", "SIGBREAK"] : ["SIGINT", "SIGTERM"];
  for (const signal of signals) Deno.addSignalListener(signal, () => server.close().finally(() => Deno.exit(0)));
  console.log(`Freshet is listening on ${server.url}`);
  return server;
}
