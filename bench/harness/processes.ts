// Starts the servers that a trial needs, on loopback, and ends them with the trial.
import { closeSync, openSync } from "node:fs";
import { spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const LOOPBACK = "127.0.0.1";
const START_MS_MAX = 120_000;

/** The arguments with which Deno runs a script under the project's configuration, from any folder. */
export function denoArguments(script: URL, ...args: string[]): string[] {
  const config = fileURLToPath(new URL("../../deno.json", import.meta.url));
  return ["run", "-A", "--config", config, "--v8-flags=--expose-gc", fileURLToPath(script), ...args];
}

/** Runs a program to its end and returns what it printed. Its errors go to ours. */
export async function outputOf(program: string, args: readonly string[]): Promise<string> {
  const { success, code, stdout } = await new Deno.Command(program, { args: [...args], stderr: "inherit" }).output();
  const text = new TextDecoder().decode(stdout);
  if (!success) throw new Error(`${program} ended with status ${code}. ${text}`.trim());
  return text;
}

/** The last line of a program's output, as JSON. */
export function lastJson<T>(output: string): T {
  return JSON.parse(output.trimEnd().split("\n").at(-1)!);
}

export function freePort(): number {
  using listener = Deno.listen({ hostname: LOOPBACK, port: 0 });
  return listener.addr.port;
}

async function accepts(port: number): Promise<boolean> {
  try {
    (await Deno.connect({ hostname: LOOPBACK, port })).close();
    return true;
  } catch (error) {
    if (error instanceof Deno.errors.ConnectionRefused) return false;
    throw error;
  }
}

export interface Server extends AsyncDisposable {
  port: number;
  pid: number;
}

/** Resolves once `port` accepts connections. The server's output goes to a file in `folder`. */
export async function startServer(program: string, args: string[], port: number, folder: string): Promise<Server> {
  const logPath = `${folder}/server-${port}.log`;
  const log = openSync(logPath, "w");
  // The user's own settings must not point a benchmark's server at their data.
  const env = Object.fromEntries(Object.entries(Deno.env.toObject()).filter(([name]) => !name.startsWith("FRESHET_")));
  const child = spawn(program, args, { cwd: folder, env, stdio: ["ignore", log, log] });
  let ending: string | undefined;
  const ended = new Promise<string>((resolve) => {
    child.on("error", (error) => resolve(error.message));
    child.on("exit", (code, signal) => resolve(`it ended with ${signal ?? `status ${code}`}`));
  }).then((why) => {
    ending = why;
  });
  const stop = async (): Promise<void> => {
    if (ending === undefined) child.kill("SIGKILL");
    await ended;
    closeSync(log);
  };
  const deadline = Date.now() + START_MS_MAX;
  while (!await accepts(port)) {
    if (ending !== undefined || Date.now() > deadline) {
      const why = ending ?? "it did not listen in time";
      await stop();
      throw new Error(`Cannot start ${program}: ${why}.\n${(await Deno.readTextFile(logPath)).slice(-4000)}`);
    }
    await sleep(20);
  }
  return { port, pid: child.pid!, [Symbol.asyncDispose]: stop };
}
