/**
 * The `freshet` command. It exits with 0, with 1 if the work failed, with 2 if the command line is wrong, and with
 * 128 and the signal's number if it was interrupted.
 * @module
 */
import { FreshetError } from "../../storage/errors.ts";
import { suggestion, UsageError } from "../flags.ts";
import { readSettings, SERVE_HELP } from "../settings.ts";
import { Arguments, type Command, quoted, withFlags } from "./command.ts";
import { maintain, rescale } from "./commands/admin.ts";
import { alter } from "./commands/alter.ts";
import { backup, restore } from "./commands/backup.ts";
import { create } from "./commands/create.ts";
import { describe, tables } from "./commands/describe.ts";
import { drop } from "./commands/drop.ts";
import { exportRows } from "./commands/export.ts";
import { get } from "./commands/get.ts";
import { importRows } from "./commands/import.ts";
import { deleteRows, erase } from "./commands/remove.ts";
import { sql } from "./commands/sql.ts";
import { tail } from "./commands/tail.ts";
import { token } from "./commands/token.ts";
import { commandHelp, overviewHelp } from "./help.ts";
import { ClosedPipe, jsonText, print, remark } from "./terminal.ts";

/** As in deno.json, which the `deno pack` tarball lacks. */
const VERSION = "0.1.0";

const COMMANDS = [
  tables,
  create,
  alter,
  describe,
  importRows,
  exportRows,
  get,
  sql,
  tail,
  rescale,
  deleteRows,
  erase,
  drop,
  maintain,
  backup,
  restore,
  token,
];
const LISTED = [{ name: "serve", summary: "Serve the HTTP API and the console" }, ...COMMANDS];

/** How long an interrupted command has to tidy up. Nothing stored depends on it. */
const STOP_MS = 3000;

async function run(command: Command, args: Arguments): Promise<number> {
  const stopping = new AbortController();
  let stopCode = 0;
  const signals = Deno.build.os === "windows" ? { SIGINT: 130 } : { SIGHUP: 129, SIGINT: 130, SIGTERM: 143 };
  for (const [signal, code] of Object.entries(signals)) {
    Deno.addSignalListener(signal as Deno.Signal, () => {
      if (stopCode) Deno.exit(stopCode);
      stopCode = code;
      stopping.abort();
      setTimeout(() => Deno.exit(code), STOP_MS);
    });
  }
  try {
    await command.run(args, stopping.signal);
    return 0;
  } catch (error) {
    if (stopCode) return stopCode;
    throw error;
  }
}

/** The exit code, or undefined if a server is now running. */
async function main(words: string[]): Promise<number | undefined> {
  const flags = words.includes("--") ? words.slice(0, words.indexOf("--")) : words;
  const wantsHelp = words[0] === "help" || flags.includes("--help") || flags.includes("-h");
  const others = words.slice(words[0] === "help" ? 1 : 0);
  // The common options may also come before the command.
  const at = others.findIndex((word, index) => !word.startsWith("-") && !/^--(kv|lake|url)$/.test(others[index - 1]));
  const [name] = at < 0 ? [] : others.splice(at, 1);
  const command = COMMANDS.find((command) => command.name === name);
  try {
    if (name === "serve" && !wantsHelp) {
      const { runServer } = await import("../serve.ts");
      await runServer(readSettings(others));
      return undefined;
    }
    if (command && !wantsHelp) return await run(command, new Arguments(command, others));
    if (command) await print(commandHelp(command));
    else if (name === "serve") await print(`Usage: freshet serve [options]\n\n${SERVE_HELP}`);
    else if (name !== undefined) {
      throw new UsageError(`There is no command ${quoted(name)}.${suggestion(name, LISTED.map(({ name }) => name))}`);
    } else if (flags.includes("--version")) await print(`freshet ${VERSION}`);
    else if (wantsHelp || words.length === 0) await print(overviewHelp(LISTED));
    else throw new UsageError("Name a command.");
    return 0;
  } catch (error) {
    if (error instanceof ClosedPipe) return 0;
    const known = LISTED.some((listed) => listed.name === name);
    const helpCommand = known ? `freshet ${name} --help` : "freshet --help";
    remark(failureText(error, command, flags.includes("--json"), helpCommand));
    return error instanceof UsageError ? 2 : 1;
  }
}

function failureText(error: unknown, command: Command | undefined, json: boolean, helpCommand: string): string {
  const { code, details } = error instanceof FreshetError ? error : { code: "internal", details: {} };
  const text = error instanceof Error ? error.message : String(error);
  const message = command?.hasVerbatimErrors ? text : withFlags(text);
  if (json) return jsonText({ error: { code, message, details } });
  return `freshet: ${message}${error instanceof UsageError ? `\nSee ${helpCommand}.` : ""}`;
}

const code = await main(Deno.args);
if (code !== undefined) Deno.exit(code);
