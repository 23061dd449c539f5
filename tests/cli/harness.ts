// Runs programs as a user would: real processes, in a folder of their own, with none of this shell's FRESHET_* settings.
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { assert } from "../support/assert.ts";

export const ROOT = fileURLToPath(new URL("../../", import.meta.url));
export const FRESHET = [
  Deno.execPath(),
  "run",
  "-A",
  "--no-check",
  "-c",
  join(ROOT, "deno.json"),
  join(ROOT, "http/cli/main.ts"),
];

/** A process that hangs fails its test after this long. */
const PATIENCE_MS = 120_000;

export interface Options {
  env?: Record<string, string>;
  input?: string | Uint8Array;
  patienceMs?: number;
}

export class Running {
  stdout = "";
  stderr = "";
  /** Settles once the process has ended and its output is read. */
  readonly ended: Promise<{ code: number; stdout: string; stderr: string }>;
  readonly #child: Deno.ChildProcess;
  readonly #hangUp = new AbortController();
  #changed = Promise.withResolvers<void>();
  #alive = true;

  constructor([program, ...args]: string[], cwd: string, { env, input, patienceMs = PATIENCE_MS }: Options) {
    const inherited = Object.entries(Deno.env.toObject()).filter(([name]) => !name.startsWith("FRESHET_"));
    this.#child = new Deno.Command(program, {
      args,
      cwd,
      clearEnv: true,
      env: { ...Object.fromEntries(inherited), NO_COLOR: "1", DENO_NO_UPDATE_CHECK: "1", ...env },
      stdin: input === undefined ? "null" : "piped",
      stdout: "piped",
      stderr: "piped",
    }).spawn();
    const timer = setTimeout(() => this.kill(), patienceMs);
    const fed = input !== undefined && new Blob([input as BlobPart]).stream().pipeTo(this.#child.stdin).catch(() => {});
    this.ended = Promise.all([this.#child.status, this.#read("stdout", this.#hangUp.signal), this.#read("stderr"), fed])
      .then(([{ code }]) => {
        clearTimeout(timer);
        this.#alive = false;
        this.#changed.resolve();
        return { code, stdout: this.stdout, stderr: this.stderr };
      });
  }

  async #read(name: "stdout" | "stderr", signal?: AbortSignal) {
    const decoder = new TextDecoder();
    const write = (chunk: Uint8Array) => {
      this[name] += decoder.decode(chunk, { stream: true });
      this.#changed.resolve();
      this.#changed = Promise.withResolvers();
    };
    await this.#child[name].pipeTo(new WritableStream({ write }), { signal }).catch(() => {});
  }

  /** Waits until either stream has shown `pattern`, and fails if the process ends first. */
  async says(pattern: RegExp): Promise<RegExpExecArray> {
    while (true) {
      const match = pattern.exec(this.stdout) ?? pattern.exec(this.stderr);
      if (match) return match;
      assert.ok(this.#alive, `It ended without saying ${pattern}:\n${this.stdout}\n${this.stderr}`);
      await this.#changed.promise;
    }
  }

  /** Closes its standard output, as `head` does. */
  hangUp() {
    this.#hangUp.abort();
  }

  kill(signal: Deno.Signal = "SIGKILL") {
    try {
      this.#child.kill(signal);
    } catch {
      // It has ended already.
    }
    return this.ended;
  }
}

/** A temporary folder. Disposing of it ends the processes that were started there. */
export class Sandbox {
  readonly folder = Deno.realPathSync(Deno.makeTempDirSync({ prefix: "freshet-test-" }));
  readonly #started: Running[] = [];

  constructor(readonly env: Record<string, string> = {}) {}

  path(...parts: string[]) {
    return join(this.folder, ...parts);
  }

  write(name: string, text: string) {
    Deno.writeTextFileSync(this.path(name), text);
  }

  read(name: string) {
    return Deno.readTextFileSync(this.path(name));
  }

  start(command: string[], options: Options = {}) {
    const running = new Running(command, this.folder, { ...options, env: { ...this.env, ...options.env } });
    this.#started.push(running);
    return running;
  }

  /** Runs a program that must succeed, and returns its standard output. */
  async run(command: string[], options?: Options) {
    const { code, stdout, stderr } = await this.start(command, options).ended;
    assert.equal(code, 0, `${command.join(" ")} exited with ${code}:\n${stdout}\n${stderr}`);
    return stdout;
  }

  /** The same for `freshet`. A string is split at its spaces. */
  freshet(line: string | string[], options?: Options) {
    return this.run(freshet(line), options);
  }

  /** Runs a `freshet` that must fail with that code and print nothing, and returns its standard error. */
  async refused(expected: number, line: string | string[], options?: Options) {
    const { code, stdout, stderr } = await this.start(freshet(line), options).ended;
    assert.deepEqual({ code, stdout }, { code: expected, stdout: "" }, stderr);
    return stderr;
  }

  /** Starts `freshet serve` on loopback. */
  async serve(port: number | string = 0, options?: Options) {
    const server = this.start(freshet(`serve --port ${port} --log errors`), options);
    const [url] = await server.says(/http:\/\/127\.0\.0\.1:\d+(?=\s)/);
    return { server, url };
  }

  async [Symbol.asyncDispose]() {
    await Promise.all(this.#started.map((running) => running.kill()));
    await Deno.remove(this.folder, { recursive: true });
  }
}

export function freshet(line: string | string[]) {
  return [...FRESHET, ...typeof line === "string" ? line.split(" ") : line];
}

export function jsonLines(text: string) {
  return text.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}

/** Polls until `check` gives something truthy. */
export async function eventually<T>(what: string, check: () => T | Promise<T>): Promise<T> {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline;) {
    const result = await check();
    if (result) return result;
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  assert.fail(`Gave up waiting until ${what}`);
}
