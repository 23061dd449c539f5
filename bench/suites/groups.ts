// How much sooner three worker processes get through a backlog than one, when the handler waits.
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../../mod.ts";
import { linesOf } from "../../http/wire/lines.ts";
import { startFreshet } from "../harness/freshet.ts";
import { denoArguments } from "../harness/processes.ts";
import { figure, type Line, versus } from "../harness/report.ts";
import { check, type Figures, type Medians, scaled, secondsOf, type Suite, type TrialInput } from "../harness/suite.ts";
import { ORDERS, ordersOf } from "../harness/tenants.ts";

const CHANGES = 3000;
const HANDLER_MS = 5;

/** It says when it is ready, starts at a word, and then prints the id of each order that it has handled. */
async function work(url: string): Promise<void> {
  const table = connect(url).table(ORDERS);
  console.log("ready");
  await Deno.stdin.read(new Uint8Array(1));
  await table.consume({ group: "workers" }, async ({ after }) => {
    await sleep(HANDLER_MS);
    console.log(String(after!.id));
  });
}

/** The clock starts before the first worker has joined, so it counts sharing the slots out. */
async function backlog(input: TrialInput, workers: number): Promise<Figures> {
  const orders = ordersOf(scaled(input, CHANGES));
  await using server = await startFreshet(input.folder);
  await using db = connect(server.url);
  await (await db.createTable(ORDERS)).upsert(orders);
  const args = denoArguments(new URL(import.meta.url), server.url);
  const start = (): Deno.ChildProcess =>
    new Deno.Command(Deno.execPath(), { args, stdin: "piped", stdout: "piped" }).spawn();
  await using running = new AsyncDisposableStack();
  const children = Array.from({ length: workers }, () => running.use(start()));
  const outputs = children.map(({ stdout }) => linesOf(stdout));
  await Promise.all(outputs.map((output) => output.next()));

  const handled = new Set<string>();
  let calls = 0;
  const collect = async (output: AsyncIterable<string[]>): Promise<void> => {
    for await (const ids of output) {
      for (const id of ids) handled.add(id);
      calls += ids.length;
      if (handled.size === orders.length) return;
    }
    check(handled.size === orders.length, "a worker ended early");
  };
  const seconds = await secondsOf(async () => {
    await Promise.all(children.map(({ stdin }) => stdin.getWriter().write(new Uint8Array(1))));
    await Promise.race(outputs.map(collect));
  });
  check(orders.every(({ id }) => handled.has(String(id))), "other orders were handled");
  return { rate: orders.length / seconds, repeats: calls - orders.length };
}

function lines(median: Medians): Line[] {
  const what = `three workers, with a handler that waits ${HANDLER_MS} ms`;
  return [
    versus(figure(what, median("freshet-three"), "changes/s"), "one worker", median("freshet-one")),
    figure("changes that they handled twice", median("freshet-three", "repeats"), "changes"),
  ];
}

const trials: Suite["trials"] = {
  "freshet-one": (input) => backlog(input, 1),
  "freshet-three": (input) => backlog(input, 3),
};

export const suite: Suite = { trials, unrehearsed: Object.keys(trials), lines };

if (import.meta.main) await work(Deno.args[0]);
