// A server with default settings, in a process of its own, on a KV file of its own.
import { setTimeout as sleep } from "node:timers/promises";
import { denoArguments, freePort, LOOPBACK, type Server, startServer } from "../harness/processes.ts";

const MAIN = new URL("../../http/main.ts", import.meta.url);
const JSON_TYPE = "application/json";

function serve(folder: string): Promise<Server> {
  const port = freePort();
  const args = denoArguments(MAIN, "--host", LOOPBACK, "--port", String(port), "--kv", `${folder}/kv.db`);
  return startServer(Deno.execPath(), args.filter((arg) => !arg.startsWith("--v8-flags")), port, folder);
}

/** Reads a reply to its end, and keeps only the status. */
async function statusOf(response: Response): Promise<number> {
  await response.body?.pipeTo(new WritableStream());
  return response.status;
}

export class Target implements AsyncDisposable {
  /** Until a request has been sent, this process may be too busy making its body to time anything. */
  #sent = false;

  private constructor(private readonly folder: string, private server: Server) {}

  static async start(): Promise<Target> {
    const folder = await Deno.makeTempDir({ prefix: "freshet-memory-" });
    return new Target(folder, await serve(folder));
  }

  /** Starts the peak afresh, and leaves the server cold. */
  async restart(): Promise<void> {
    await this.server[Symbol.asyncDispose]();
    this.server = await serve(this.folder);
  }

  #fetch(path: string, init?: RequestInit): Promise<number> {
    this.#sent = true;
    return fetch(`http://${LOOPBACK}:${this.server.port}${path}`, init).then(statusOf);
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

  get(route: string, accept = JSON_TYPE): Promise<number> {
    return this.#fetch(`/v1/tables/t/${route}`, { headers: { accept } });
  }

  /** Runs `requests` and the upkeep that they leave, and says how long `/healthz` took at most meanwhile. */
  async watching(requests: () => Promise<number[]>): Promise<{ statuses: number[]; stallMs: number }> {
    let ended = false;
    this.#sent = false;
    const work = requests().then(async (statuses) => {
      await this.post("maintain", "");
      return statuses;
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
    return { statuses: await work, stallMs };
  }

  async peakMb(): Promise<number> {
    const status = await Deno.readTextFile(`/proc/${this.server.pid}/status`);
    return Number(/VmHWM:\s+(\d+)/.exec(status)![1]) * 1024 / 1e6;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.server[Symbol.asyncDispose]();
    await Deno.remove(this.folder, { recursive: true });
  }
}
