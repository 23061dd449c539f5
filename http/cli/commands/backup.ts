// `backup` and `restore`: a whole database as one stream, and some or all of its tables back.
import { UsageError } from "../../flags.ts";
import type { Command } from "../command.ts";
import { checkDistinct, readStream, writeStream } from "../files.ts";
import { counted, size } from "../layout.ts";
import { openTarget, targetOf } from "../target.ts";
import { report } from "../terminal.ts";

export const backup: Command = {
  name: "backup",
  operands: ["[file]"],
  summary: "Write every table to one file, consistent under live writes",
  about: "With no file it writes to standard output.",
  flags: {},
  examples: ["freshet backup monday.freshet", "freshet backup | freshet restore --url https://tables.example.com"],
  async run(args, signal) {
    const [file = "-"] = args.operands;
    if (file === "-" && Deno.stdout.isTerminal()) throw new UsageError("A backup is binary. Name a file, or pipe it.");
    const target = targetOf(args);
    if ("kv" in target) await checkDistinct(file, target.kv);
    await using db = await openTarget(args);
    const bytes = await writeStream(file, db.backup({ signal }));
    if (file !== "-") await report(args, { file, bytes }, `Wrote ${size(bytes)} to ${file}.`);
  },
};

export const restore: Command = {
  name: "restore",
  operands: ["[file]"],
  summary: "Bring back a backup's tables, all or none",
  about: "None of their names may be taken here. A view or a rollup comes only with its source.\n" +
    "With no file it reads standard input.",
  flags: {
    table: { value: "NAME", help: "only this table, by its name in the backup; repeatable" },
    rename: { value: "OLD=NEW", help: "give a table another name, as beside the live one; repeatable" },
  },
  examples: [
    "freshet restore monday.freshet --kv fresh.db",
    "freshet restore monday.freshet --table users --rename users=users_monday",
  ],
  async run(args, signal) {
    const choice = { tables: args.list("table"), rename: args.pairs("rename") };
    const stream = await readStream(args.operands[0] ?? "-");
    await using db = await openTarget(args, { fills: true });
    const { tables } = await db.restore(stream, { ...choice, signal });
    const names = tables.length > 0 ? `: ${tables.join(", ")}` : "";
    await report(args, { tables }, `Restored ${counted(tables.length, "table")}${names}.`);
  },
};
