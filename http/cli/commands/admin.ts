// `rescale` and `maintain`: looking after a database.
import { parseDuration } from "../../../storage/schema/values.ts";
import { type Command, countOf } from "../command.ts";
import { partitionWhereOf } from "../conditions.ts";
import { counted } from "../layout.ts";
import { openTarget } from "../target.ts";
import { report } from "../terminal.ts";

export const rescale: Command = {
  name: "rescale",
  operands: ["<table>", "<buckets>"],
  summary: "Change a primary-key table's bucket count, under live writes",
  flags: {
    where: { value: "TEST", help: "only partitions whose fields match, such as day_month=2024-02; repeatable" },
  },
  examples: ["freshet rescale users 16", "freshet rescale orders 8 --where region=eu"],
  async run(args, signal) {
    const [name] = args.operands;
    const buckets = countOf(args.operands[1], "<buckets>");
    await using db = await openTarget(args);
    const table = db.table(name);
    const partitions = await table.rescale({ buckets, where: await partitionWhereOf(args, table), signal });
    const text = `Rescaled ${counted(partitions.length, "partition")} of ${name} to ${counted(buckets, "bucket")}.`;
    await report(args, { partitions }, text);
  },
};

const MORE_TO_DO = "There is more to do. Run it again.\n" +
  "If it never ends, a view, a rollup or a lake cannot go on: freshet tables or freshet describe says why.";

export const maintain: Command = {
  name: "maintain",
  operands: ["[table]"],
  summary: "Bring flush, compaction, retention, indexes, views, rollups and the lake up to date",
  about: "A running server does this by itself. With no table it maintains them all.",
  flags: { budget: { value: "TIME", help: "start no new work after this long, such as 30s" } },
  examples: ["freshet maintain", "freshet maintain events --budget 5m"],
  async run(args, signal) {
    const [name] = args.operands;
    const budgetMs = parseDuration(args.text("budget") ?? "forever");
    await using db = await openTarget(args);
    const options = { budgetMs: Number.isFinite(budgetMs) ? budgetMs : undefined, signal };
    const result = await (name === undefined ? db : db.table(name)).maintain(options);
    await report(args, result, result.done ? `${name ?? "Every table"} is up to date.` : MORE_TO_DO);
  },
};
