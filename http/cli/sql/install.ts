// Fetches DuckDB on first use, into a folder of its own, and loads it from there.
//
// It is not imported by an `npm:` specifier, even a computed one. Deno adds whatever is imported so to the lock file in
// use, and from then on fetches it for every program that shares that file.
import { createRequire } from "node:module";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { FreshetError } from "../../../storage/errors.ts";
import { quoted } from "../command.ts";
import { remark } from "../terminal.ts";
import type { DuckModule } from "./duckdb_types.ts";

const PACKAGE = "@duckdb/node-api";
const VERSION = "2.0.0-r.1";
/** Written last, so that a fetch that was cut short is made again. */
const DONE_FILE = "installed";

function installFolder(): string {
  const caches = Deno.env.get("XDG_CACHE_HOME") || Deno.env.get("LOCALAPPDATA") || join(homedir(), ".cache");
  const parent = Deno.env.get("FRESHET_DUCKDB_DIR") || join(caches, "freshet");
  return resolve(parent, `duckdb-${VERSION}`);
}

async function install(folder: string, signal: AbortSignal): Promise<void> {
  await Deno.mkdir(folder, { recursive: true });
  const config = { nodeModulesDir: "auto", lock: false, imports: { [PACKAGE]: `npm:${PACKAGE}@${VERSION}` } };
  await replaceFile(join(folder, "deno.json"), JSON.stringify(config));
  const installer = new Deno.Command(Deno.execPath(), {
    args: ["install", "--quiet", "--config", "deno.json"],
    cwd: folder,
    env: { NO_COLOR: "1" },
    stdin: "null",
    signal,
  });
  const { success, stderr } = await installer.output();
  if (!success) throw new Error(new TextDecoder().decode(stderr).trim());
  await Deno.writeTextFile(join(folder, DONE_FILE), "");
}

/** Another command may be installing too, and must never read half of the file. */
async function replaceFile(path: string, text: string): Promise<void> {
  const partial = `${path}.${Deno.pid}.partial`;
  await Deno.writeTextFile(partial, text);
  await Deno.rename(partial, path);
}

function load(folder: string): DuckModule {
  // Deno would take a function called `require` for an import of ours, and look for it in the module graph.
  const loadInstalled = createRequire(join(folder, "deno.json"));
  const duckdb: DuckModule = loadInstalled(PACKAGE);
  // The package's own decoder drops a U+FEFF from the start of every string.
  const accessors = loadInstalled(`${PACKAGE}/lib/vectors/dataAccessors.js`);
  accessors.textDecoder = new TextDecoder("utf-8", { ignoreBOM: true });
  duckdb.DuckDBTimestampTZValue.timezoneOffsetInMinutes = 0;
  return duckdb;
}

function unavailable(message: string, cause: unknown): FreshetError {
  return new FreshetError("unavailable", `${message}\n${(cause as Error).message}`, {}, { cause });
}

export async function loadDuckDb(signal: AbortSignal): Promise<DuckModule> {
  const folder = installFolder();
  const isInstalled = await Deno.stat(join(folder, DONE_FILE)).then(() => true, () => false);
  if (!isInstalled) {
    if (Deno.stderr.isTerminal()) remark(`Fetching DuckDB into ${folder}. This happens once.`);
    try {
      await install(folder, signal);
    } catch (error) {
      const mend = "Check that the npm registry can be reached, and that the folder can be written: " +
        "NPM_CONFIG_REGISTRY and FRESHET_DUCKDB_DIR name others.";
      throw unavailable(`Cannot fetch DuckDB (${PACKAGE} ${VERSION}) into ${quoted(folder)}. ${mend}`, error);
    }
  }
  try {
    return load(folder);
  } catch (error) {
    const mend = "Upgrade Deno if it is older than 2.9, or delete that folder to have it fetched again.";
    throw unavailable(`Cannot load DuckDB from ${quoted(folder)}. ${mend}`, error);
  }
}
