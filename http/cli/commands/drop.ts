// `drop`: a table, some of its partitions, or one of its consumers or groups.
import { UsageError } from "../../flags.ts";
import type { Command } from "../command.ts";
import { partitionWhereOf } from "../conditions.ts";
import { counted } from "../layout.ts";
import { openTarget } from "../target.ts";
import { report } from "../terminal.ts";

export const drop: Command = {
  name: "drop",
  operands: ["<table>"],
  summary: "Drop a table, some of its partitions, a consumer or a group",
  about: "It cannot be undone, so it needs --yes. A dropped table's lake files stay.",
  flags: {
    where: { value: "TEST", help: "only partitions whose fields match, such as 'at_day<2024-02-01'; repeatable" },
    consumer: { value: "NAME", help: "only this consumer's stored place, so that it can start again" },
    group: { value: "NAME", help: "only this consumer group's stored places" },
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
    const group = args.text("group");
    const [first, second] = ["where", "consumer", "group"].filter((flag) => args.has(flag));
    if (second !== undefined) throw new UsageError(`Give --${first} or --${second}, not both.`);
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
    } else if (group !== undefined) {
      await table.dropGroup(group);
      await report(args, { group }, `Dropped the group ${group} of ${name}.`);
    } else {
      await db.dropTable(name);
      await report(args, { table: name }, `Dropped ${name}.`);
    }
  },
};
