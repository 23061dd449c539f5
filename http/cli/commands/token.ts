// `token`: the bearer tokens of the HTTP API.
import type { EmbeddedDatabase } from "../../../actors/api/database.ts";
import type { ListedToken, Right } from "../../../actors/metadata/tokens.ts";
import { UsageError } from "../../flags.ts";
import { type Arguments, type Command, quoted } from "../command.ts";
import { rowWhereOf, whereOf } from "../conditions.ts";
import { aligned } from "../layout.ts";
import { openTarget, targetOf } from "../target.ts";
import { jsonText, oneLine, print, remark, report } from "../terminal.ts";

export const token: Command = {
  name: "token",
  operands: ["<create|list|revoke>", "[id]"],
  summary: "Make, list or revoke bearer tokens for the HTTP API",
  about: "Only a token's hash is stored, so it is printed once, alone on standard output.",
  flags: {
    "tables": { value: "A,B", help: "the tables that it may use, or '*' for all" },
    "can": { value: "WHAT", help: "one or more of read (the default), write, insert and consume" },
    "where": { value: "TEST", help: "only rows that match, such as tenant=acme; repeatable" },
    "expires-in": { value: "TIME", help: "how long it lasts, such as 12h or 30d (default for ever)" },
  },
  examples: ["TOKEN=$(freshet token create --tables events --can write --expires-in 30d)", "freshet token revoke ID"],
  async run(args) {
    const [action, id] = args.operands;
    const tables = args.list("tables");
    if (action === "list") return await list(args);
    if (action === "revoke") {
      if (id === undefined) throw new UsageError("token revoke needs the token's id.");
      await using db = await openTarget(args);
      await db.revokeToken(id);
      return await report(args, { revoked: id }, `Revoked ${id}.`);
    }
    if (action !== "create") throw new UsageError(`token can create, list or revoke, not ${quoted(action)}.`);
    if (tables === undefined || id !== undefined) {
      throw new UsageError("token create takes --tables A,B or --tables '*'.");
    }
    await using db = await openTarget(args);
    const can = (args.list("can") ?? ["read"]) as Right[];
    const where = tables.includes("*") ? whereOf(args, () => "string") : await rowWhereOf(args, db.table(tables[0]));
    const made = await db.createToken({ tables, can, ...where && { where }, expiresIn: args.text("expires-in") });
    await report(args, made, made.token);
    if (!args.has("json")) remark(`It is not shown again. To end it: freshet token revoke ${made.id}`);
  },
};

export async function liveTokens(args: Arguments): Promise<ListedToken[]> {
  const target = targetOf(args);
  if ("url" in target) {
    const { Transport } = await import("../../client/transport.ts");
    const transport = new Transport(target.url, { token: target.token });
    const ask = { method: "GET", path: "/v1/tokens", repeat: "always" } as const;
    return (await transport.json<{ tokens: ListedToken[] }>(ask)).tokens;
  }
  await using db = await openTarget(args);
  return await (db as EmbeddedDatabase).tokens.list();
}

async function list(args: Arguments): Promise<void> {
  const tokens = await liveTokens(args);
  if (args.has("json")) return await print(tokens.map(jsonText));
  if (tokens.length === 0) return remark("There are no live tokens. Make one with freshet token create.");
  const lines = tokens.map(({ id, can, expiresAt, tables, where }) => {
    return [id, can.join(), expiresAt ?? "never", tables.join() + (where ? oneLine(` where ${jsonText(where)}`) : "")];
  });
  await print(aligned([["ID", "CAN", "EXPIRES", "TABLES"], ...lines]));
}
