// `tail`: a table's changes as they happen.
import type { Change } from "../../../actors/api/types.ts";
import type { Command } from "../command.ts";
import { rowWhereOf } from "../conditions.ts";
import { fieldsText, wordOf } from "../layout.ts";
import { openTarget } from "../target.ts";
import { jsonText, oneLine, print, remark } from "../terminal.ts";
import { FRESH_FLAG } from "../views.ts";

const PAGE_CHANGES = 1000;

function changeLine({ time, op, before, after, partition, expired }: Change): string {
  const fields = before && after
    ? Object.entries(after).map(([name, value]) => {
      const old = jsonText(before[name]) === jsonText(value) ? "" : `${wordOf(before[name])} → `;
      return `${oneLine(name)}=${old}${wordOf(value)}`;
    }).join(" ")
    : fieldsText(after ?? before ?? partition.values);
  return `${time.slice(0, 23)}Z  ${op.padEnd(6)}  ${expired ? "(expired) " : ""}${fields}`;
}

export const tail: Command = {
  name: "tail",
  operands: ["<table>"],
  summary: "Print a table's changes as they happen",
  flags: {
    "from": { value: "PLACE", help: "latest (the default), earliest, snapshot, an ISO time or a cursor" },
    "columns": { value: "A,B", help: "only these columns" },
    "where": { value: "TEST", help: "only rows that match, such as status=paid or 'total>=100'; repeatable" },
    "consumer": { value: "NAME", help: "go on from where this name stopped, and store its place after each page" },
    "limit": { value: "N", help: "stop after this many changes" },
    "no-follow": { help: "stop once caught up; --from then defaults to earliest" },
    "fresh": FRESH_FLAG,
  },
  examples: ["freshet tail orders", "freshet tail orders --from snapshot --consumer mailer --json | ./mail"],
  async run(args, signal) {
    const [name] = args.operands;
    const consumer = args.text("consumer");
    const follow = !args.has("no-follow");
    let left = args.count("limit") ?? Infinity;
    let greet = follow && Deno.stderr.isTerminal();
    await using db = await openTarget(args);
    const table = db.table(name);
    const pages = table.changes({
      from: args.text("from") ?? (follow ? "latest" : "earliest"),
      columns: args.list("columns"),
      where: await rowWhereOf(args, table),
      limit: Math.min(left, PAGE_CHANGES),
      consumer,
      follow,
      fresh: args.has("fresh"),
      signal,
    });
    for await (const page of pages) {
      if (greet) remark(`Following ${name}. Ctrl-C stops.`);
      greet = false;
      await print(page.changes.slice(0, left).map(args.has("json") ? jsonText : changeLine));
      left -= page.changes.length;
      // A page that was printed only in part comes again next time.
      if (consumer !== undefined && left >= 0) await page.ack();
      if (left <= 0) break;
    }
  },
};
