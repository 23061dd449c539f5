// `rescale`, `maintain` and `token`: looking after a database.
import { parseDuration } from "../../../storage/schema/values.ts";
import { type Command, countOf, quoted, UsageError } from "../command.ts";
import { partitionWhereOf } from "../conditions.ts";
import { counted } from "../layout.ts";
import { openTarget } from "../target.ts";
import { remark, report } from "../terminal.ts";

export const rescale: Command = {
  name: "rescale",
  operands: ["<table>", "<buckets>"],
  summary: "Change a primary-key table's bucket count, under live writes",
  options: {
    where: { value: "TEST", help: "only partitions whose fields match, such as day_month=2024-02; repeatable" },
  },
  examples: ["freshet rescale users 16", "freshet rescale orders 8 --where region=eu"],
  async run(args, signal) {
    const [name] = args.operands;
    const buckets = countOf(args.operands[1], "<buckets>");
    await using db = await openTarget(args);
    const table = db.table(name);
    const partitions = await table.rescale({ buckets, where: await partitionWhereOf(args, table), signal });
    await report(
      args.has("json"),
      { partitions },
      () => `Rescaled ${counted(partitions.length, "partition")} of ${name} to ${counted(buckets, "bucket")}.`,
    );
  },
};

export const maintain: Command = {
  name: "maintain",
  operands: ["[table]"],
  summary: "Bring flush, compaction, retention, rollups and the lake up to date",
  about: "A running server does this by itself. With no table it maintains them all.",
  options: { budget: { value: "TIME", help: "start no new work after this long, such as 30s" } },
  examples: ["freshet maintain", "freshet maintain events --budget 5m"],
  async run(args, signal) {
    const [name] = args.operands;
    const budgetMs = parseDuration(args.text("budget") ?? "forever");
    await using db = await openTarget(args);
    const options = { budgetMs: Number.isFinite(budgetMs) ? budgetMs : undefined, signal };
    const result = await (name === undefined ? db : db.table(name)).maintain(options);
    await report(
      args.has("json"),
      result,
      () => result.done ? `${name ?? "Every table"} is up to date.` : "There is more to do. Run it again.",
    );
  },
};

export const token: Command = {
  name: "token",
  operands: ["<create|revoke>", "[id]"],
  summary: "Make or revoke a bearer token for the HTTP API",
  about: "Only a token's hash is stored, so it is printed once, alone on standard output.",
  options: {
    "tables": { value: "A,B", help: "the tables that it may use, or '*' for all" },
    "can": { value: "WHAT", help: "read (the default), write, or read,write" },
    "expires-in": { value: "TIME", help: "how long it lasts, such as 12h or 30d (default for ever)" },
  },
  examples: ["TOKEN=$(freshet token create --tables events --can write --expires-in 30d)", "freshet token revoke ID"],
  async run(args) {
    const [action, id] = args.operands;
    const tables = args.list("tables");
    if (action === "revoke") {
      if (id === undefined) throw new UsageError("token revoke needs the token's id.");
      await using db = await openTarget(args);
      await db.revokeToken(id);
      return await report(args.has("json"), { revoked: id }, () => `Revoked ${id}.`);
    }
    if (action !== "create") throw new UsageError(`token can create or revoke, not ${quoted(action)}.`);
    if (tables === undefined || id !== undefined) {
      throw new UsageError("token create takes --tables A,B or --tables '*'.");
    }
    await using db = await openTarget(args);
    const can = (args.list("can") ?? ["read"]) as ("read" | "write")[];
    const made = await db.createToken({ tables, can, expiresIn: args.text("expires-in") });
    await report(args.has("json"), made, () => made.token);
    if (!args.has("json")) remark(`It is not shown again. To end it: freshet token revoke ${made.id}`);
  },
};
