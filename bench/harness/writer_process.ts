// A process that writes its part of a workload a row a call. It rehearses on a file of its own, and then waits for a word.
import { Buffer } from "node:buffer";
import type { Database } from "../../mod.ts";
import { KEYED, LOG, openIn } from "./freshet.ts";
import { denoArguments } from "./processes.ts";
import { check, inParallel, percentile, secondsOf } from "./suite.ts";
import { type Event, Workload } from "./workload.ts";

const REHEARSAL_SHARE = 0.1;

export interface WriterTask {
  folder: string;
  operation: "append" | "upsert";
  /** Of the whole workload, which so many `processes` share. */
  rows: number;
  processes: number;
  nth: number;
  callers: number;
}

export interface WriterProcess extends AsyncDisposable {
  /** Has it write its rows, and returns the 99th percentile of its calls' times, in milliseconds. */
  write(): Promise<number>;
}

export async function startWriter(task: WriterTask): Promise<WriterProcess> {
  const args = denoArguments(new URL(import.meta.url), JSON.stringify(task));
  const child = new Deno.Command(Deno.execPath(), { args, stdin: "piped", stdout: "piped" }).spawn();
  const [input, output] = [child.stdin.getWriter(), child.stdout.getReader()];
  const nextLine = async (): Promise<string> => {
    const { value } = await output.read();
    check(value, "a writer ended early");
    return Buffer.from(value).toString();
  };
  await nextLine();
  return {
    write: () => input.write(Buffer.from("\n")).then(nextLine).then(Number),
    async [Symbol.asyncDispose](): Promise<void> {
      await Promise.all([input.close(), output.cancel(), child.status]);
    },
  };
}

async function writeAll(db: Database, { operation, callers }: WriterTask, rows: readonly Event[]): Promise<number[]> {
  const write = operation === "append"
    ? await db.createTable(LOG).then((table) => (row: Event) => table.append(row))
    : await db.createTable(KEYED).then((table) => (row: Event) => table.upsert(row));
  const times: number[] = [];
  await inParallel(callers, rows.length, async (index) => times.push(1000 * await secondsOf(() => write(rows[index]))));
  return times;
}

if (import.meta.main) {
  const task: WriterTask = JSON.parse(Deno.args[0]);
  const all = new Workload(task.rows).rows();
  {
    await using own = await openIn(await Deno.makeTempDir({ dir: task.folder }));
    await writeAll(own, task, all.slice(0, task.rows * REHEARSAL_SHARE));
  }
  await using db = await openIn(task.folder);
  const rows = all.filter((_, index) => index % task.processes === task.nth);
  console.log("ready");
  if (await Deno.stdin.read(new Uint8Array(1))) console.log(percentile(await writeAll(db, task, rows), 0.99));
}
