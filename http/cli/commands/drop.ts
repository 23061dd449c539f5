// `drop`: a table, some of its partitions, or one of its consumers.
import { UsageError } from "../../flags.ts";
import type { Command } from "../command.ts";
import { partitionWhereOf } from "../conditions.ts";
import { counted } from "../layout.ts";
import { openTarget } from "../target.ts";
import { report } from "../terminal.ts";

export const drop: Command = {
  name: "drop",
  operands: ["<table>"],
  summary: "Drop a table, some of its partitions, or a consumer",
  about: "It cannot be undone, so it needs --yes. A dropped table's lake files stay.",
  flags: {
    where: { value: "TEST", help: "only partitions whose fields match, such as 'at_day<2024-02-01'; repeatable" },
    consumer: { value: "NAME", help: "only this consumer's stored place, so that it can start again" },
    yes: { help: "go ahead" },
  },
  examples: [
    "freshet drop orders --yes",
    "freshet drop events --where 'at_day<2024-02-01' --yes",
    "freshet drop orders --consumer mailer --yes",
  ],
  async run(args) {
    const [name] = args.operands;
    const consumer = args.text("consumer");
    if (consumer !== undefined && args.has("where")) throw new UsageError("Give --where or --consumer, not both.");
    if (!args.has("yes")) throw new UsageError("A drop cannot be undone. To go ahead, add --yes.");
    await using db = await openTarget(args);
    const table = db.table(name);
    const where = await partitionWhereOf(args, table);
    if (where !== undefined) {
      const partitions = await table.dropPartitions(where);
      await report(args, { partitions }, `Dropped ${counted(partitions.length, "partition")} of ${name}.`);
    } else if (consumer !== undefined) {
      await table.dropConsumer(consumer);
      await report(args, { consumer }, `Dropped the consumer ${consumer} of ${name}.`);
    } else {
      await db.dropTable(name);
      await report(args, { table: name }, `Dropped ${name}.`);
    }
  },
};
