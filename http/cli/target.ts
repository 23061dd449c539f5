// Which database a command line means: a local one, opened here, or a server's.
import { dirname } from "node:path";
import type { Database } from "../../actors/api/types.ts";
import { FreshetError } from "../../storage/errors.ts";
import { UsageError } from "../flags.ts";
import { type Arguments, quoted } from "./command.ts";
import { remark } from "./terminal.ts";

type Target = { url: string; token: string | undefined } | { kv: string; lake: string | undefined };

const variable = (name: string): string | undefined => Deno.env.get(name) || undefined;

/** A flag wins over any variable, and FRESHET_URL over FRESHET_KV. */
export function targetOf(args: Arguments): Target {
  if (args.has("url") && (args.has("kv") || args.has("lake"))) {
    throw new UsageError("--url names a server, which has its own --kv and --lake. Give one or the other.");
  }
  const url = args.text("url") ?? (args.has("kv") ? undefined : variable("FRESHET_URL"));
  if (url === undefined) {
    return {
      kv: args.text("kv") ?? variable("FRESHET_KV") ?? "data/freshet.db",
      lake: args.text("lake") ?? variable("FRESHET_LAKE"),
    };
  }
  if (!/^https?:\/\//.test(url)) {
    throw new UsageError(`The server's URL must begin http:// or https://: ${quoted(url)}.`);
  }
  return { url, token: variable("FRESHET_TOKEN") };
}

/** Whether the target is a file that is not there. */
export async function isAbsent(target: Target): Promise<boolean> {
  if ("url" in target || /^https?:\/\/|^:memory:$/.test(target.kv)) return false;
  return await Deno.stat(target.kv).then(() => false, (error) => error instanceof Deno.errors.NotFound);
}

/**
 * Only a command that `fills` the database makes a missing file, so that a mistyped path is an error, and only such a
 * command runs upkeep in the background, which a reader would otherwise take from a server on the same file.
 */
export async function openTarget(args: Arguments, { fills = false } = {}): Promise<Database> {
  const target = targetOf(args);
  if ("url" in target) return (await import("../client/mod.ts")).connect(target.url, { token: target.token });
  if (await isAbsent(target)) {
    if (!fills) {
      const mend = "Name one with --kv or --url, or make it with freshet create or freshet import.";
      throw new FreshetError("not_found", `There is no database at ${quoted(target.kv)}. ${mend}`);
    }
    await Deno.mkdir(dirname(target.kv), { recursive: true });
  }
  const onError = (error: unknown): void => remark(`freshet: upkeep failed: ${(error as Error).message}`);
  return await (await import("../../actors/api/open.ts")).open({ ...target, upkeep: fills, onError });
}
