// A server with default settings, in a process of its own, on a KV file of its own.
import { setTimeout as sleep } from "node:timers/promises";
import { denoArguments, freePort, LOOPBACK, type Server, startServer } from "../harness/processes.ts";

const MAIN = new URL("../../http/main.ts", import.meta.url);
const JSON_TYPE = "application/json";

/** A reply's status, or what became of a call. */
export type Outcome = number | string;

/** As a user runs a script: without the benchmark's flag that exposes the garbage collector. */
export function argumentsWithoutGc(script: URL, ...args: string[]): string[] {
  return denoArguments(script, ...args).filter((arg) => !arg.startsWith("--v8-flags"));
}

export async function peakMbOf(pid: number): Promise<number> {
  const status = await Deno.readTextFile(`/proc/${pid}/status`);
  return Number(/VmHWM:\s+(\d+)/.exec(status)![1]) * 1024 / 1e6;
}

function kvPathIn(folder: string): string {
  return `${folder}/kv.db`;
}

function serve(folder: string): Promise<Server> {
  const port = freePort();
  const args = argumentsWithoutGc(MAIN, "--host", LOOPBACK, "--port", String(port), "--kv", kvPathIn(folder));
  return startServer(Deno.execPath(), args, port, folder);
}

/** Reads a reply to its end, and keeps only the status. */
async function statusOf(response: Response): Promise<number> {
  await response.body?.pipeTo(new WritableStream());
  return response.status;
}

export class Target implements AsyncDisposable {
  /** Until a request has been sent, this process may be too busy making its body to time anything. */
  #sent = false;
  #isStopped = false;

  private constructor(private readonly folder: string, private server: Server) {}

  static async start(): Promise<Target> {
    const folder = await Deno.makeTempDir({ prefix: "freshet-memory-" });
    return new Target(folder, await serve(folder));
  }

  get url(): string {
    return `http://${LOOPBACK}:${this.server.port}`;
  }

  get kvPath(): string {
    return kvPathIn(this.folder);
  }

  /** Ends the server, and keeps its file. */
  async stop(): Promise<void> {
    if (!this.#isStopped) await this.server[Symbol.asyncDispose]();
    this.#isStopped = true;
  }

  /** Starts the peak afresh, and leaves the server cold. */
  async restart(): Promise<void> {
    await this.stop();
    this.server = await serve(this.folder);
    this.#isStopped = false;
  }

  /** A client must send by this for `watching` to notice its requests. */
  readonly fetch: typeof fetch = (input, init) => {
    this.#sent = true;
    return fetch(input, init);
  };

  #fetch(path: string, init?: RequestInit): Promise<number> {
    return this.fetch(`${this.url}${path}`, init).then(statusOf);
  }

  async create(table: object): Promise<void> {
    const body = JSON.stringify(table);
    const status = await this.#fetch("/v1/tables/t", { method: "PUT", body, headers: { "content-type": JSON_TYPE } });
    if (status !== 201) throw new Error(`Cannot create the table: the server answered ${status}.`);
  }

  post(route: string, body: BodyInit, type = JSON_TYPE, headers: Record<string, string> = {}): Promise<number> {
    return this.#fetch(`/v1/tables/t/${route}`, {
      method: "POST",
      body,
      headers: { "content-type": type, ...headers },
    });
  }

  atomic(body: BodyInit): Promise<number> {
    return this.#fetch("/v1/atomic", { method: "POST", body, headers: { "content-type": JSON_TYPE } });
  }

  get(route: string, accept = JSON_TYPE): Promise<number> {
    return this.#fetch(`/v1/tables/t/${route}`, { headers: { accept } });
  }

  /** Runs `requests` and the upkeep that they leave, and says how long `/healthz` took at most meanwhile. */
  async watching(requests: () => Promise<Outcome[]>): Promise<{ outcomes: Outcome[]; stallMs: number }> {
    let ended = false;
    this.#sent = false;
    const work = requests().then(async (outcomes) => {
      await this.post("maintain", "");
      return outcomes;
    }).finally(() => {
      ended = true;
    });
    while (!this.#sent && !ended) await sleep(20);
    let stallMs = 0;
    while (!ended) {
      const started = performance.now();
      await this.#fetch("/healthz");
      stallMs = Math.max(stallMs, performance.now() - started);
      await sleep(20);
    }
    return { outcomes: await work, stallMs };
  }

  peakMb(): Promise<number> {
    return peakMbOf(this.server.pid);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
    await Deno.remove(this.folder, { recursive: true });
  }
}
