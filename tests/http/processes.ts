// Real server processes. They are allowed no address but loopback, whatever they are told.
import { fileURLToPath } from "node:url";
import { eventually } from "./support.ts";

const MAIN = fileURLToPath(new URL("../../http/main.ts", import.meta.url));
const PERMISSIONS = ["--allow-net=127.0.0.1", "--allow-read", "--allow-write", "--allow-env", "--allow-sys"];

export function spawnServer({ args = [], env = {}, cwd, flags = [] } = {}) {
  const inherited = Object.entries(Deno.env.toObject()).filter(([name]) =>
    !/^(FRESHET_|DENO_DEPLOY|DENO_KV_|AWS_)/.test(name)
  );
  const child = new Deno.Command(Deno.execPath(), {
    args: ["run", "--no-prompt", ...PERMISSIONS, ...flags, MAIN, ...args],
    env: { ...Object.fromEntries(inherited), NO_COLOR: "1", FRESHET_HOST: "127.0.0.1", FRESHET_PORT: "0", ...env },
    clearEnv: true,
    cwd,
    stdin: "null",
    stdout: "piped",
    stderr: "piped",
  }).spawn();
  let running = true;
  const gather = async (name) => {
    for await (const text of child[name].pipeThrough(new TextDecoderStream())) server[name] += text;
  };
  const server = {
    stdout: "",
    stderr: "",
    url: "",
    exited: Promise.all([child.status, gather("stdout"), gather("stderr")]).then((
      [status],
    ) => (running = false, status)),
    async listening() {
      await eventually(() => !running || server.stdout.includes("\n"));
      server.url = /http:\/\/\S+/.exec(server.stdout)?.[0];
      if (!server.url) throw new Error(`The server did not start:\n${server.stderr}`);
      return server;
    },
    stop(signal = "SIGKILL") {
      try {
        if (running) child.kill(signal);
      } catch {
        // It ended by itself a moment ago.
      }
      return server.exited;
    },
    /** The JSON lines among all that it printed. */
    log: () =>
      `${server.stdout}\n${server.stderr}`.split("\n").filter((line) => /^\{.*\}$/.test(line)).map((line) =>
        JSON.parse(line)
      ),
    [Symbol.asyncDispose]: () => server.stop(),
  };
  return server;
}

export async function startServer(options) {
  const server = spawnServer(options);
  try {
    return await server.listening();
  } catch (error) {
    await server.stop();
    throw error;
  }
}

export async function tempFolder() {
  const path = await Deno.makeTempDir({ prefix: "freshet-http-" });
  return { path, [Symbol.asyncDispose]: () => Deno.remove(path, { recursive: true }) };
}
