// The server's entry point, for `deno task run` and for Deno Deploy.
import { FreshetError } from "../storage/errors.ts";
import { CRON_DEFAULT } from "./cron.ts";
import { UsageError } from "./flags.ts";
import { failureFields } from "./log.ts";
import { runServer, type Server } from "./serve.ts";
import { readSettings, SERVE_HELP } from "./settings.ts";

/** Well under a minute, which is the shortest time between runs. */
const UPKEEP_BUDGET_MS = 20_000;

async function maintain({ db, log }: Server): Promise<void> {
  const start = Date.now();
  try {
    const { done } = await db.runCron({ budgetMs: UPKEEP_BUDGET_MS });
    log({ time: Date.now(), level: "info", event: "upkeep", ms: Date.now() - start, done });
  } catch (error) {
    log({ time: Date.now(), level: "error", event: "upkeep_failed", ...failureFields(error) });
  }
}

if (Deno.args.includes("--help") || Deno.args.includes("-h")) {
  console.log(SERVE_HELP);
  Deno.exit(0);
}

try {
  const settings = readSettings(Deno.args);
  const started = Promise.withResolvers<Server>();
  // Deno Deploy finds crons by running the module's top level, so this comes before anything is awaited.
  if (settings.edge) Deno.cron("freshet upkeep", settings.cron ?? CRON_DEFAULT, () => started.promise.then(maintain));
  started.resolve(await runServer({ ...settings, hasCron: settings.edge }));
} catch (error) {
  if (!(error instanceof FreshetError)) throw error;
  console.error(error instanceof UsageError ? `${error.message} See --help.` : error.message);
  Deno.exit(1);
}
