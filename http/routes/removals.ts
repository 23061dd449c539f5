// Routes that remove rows by a filter.
import { invalid } from "../../storage/errors.ts";
import { z } from "../../storage/schema/zod.ts";
import { type Api, check, json, type RouteCall } from "../api.ts";
import { checkJsonExpansion } from "../bodies.ts";
import { decodeUtf8 } from "../wire/lines.ts";
import { TABLE_PATH, untouchedObject, whereIn, whereParameter } from "./params.ts";
import { deletedShape, erasedShape } from "./shapes.ts";

const filterBody = z.strictObject({ where: untouchedObject });

/** From the URL or the body. One that is in both is refused, since either alone might match more than was meant. */
async function filterOfDelete(call: RouteCall<{ where?: string }>): Promise<unknown> {
  const inUrl = whereIn(call);
  const body = await call.services.bodies.read(call.request, call.context.env);
  if (body.length === 0) {
    if (inUrl !== undefined) return inUrl;
    throw invalid('Cannot delete rows with no where. Give one, such as ?where={"status": "void"}.', { field: "where" });
  }
  if (inUrl !== undefined) throw invalid("Cannot delete rows by both a where and a body. Send only one of them.");
  checkJsonExpansion(body);
  return check(filterBody, call.parse(decodeUtf8(body)), "body").where;
}

export function addRemovalRoutes(api: Api): void {
  api.route("delete", `${TABLE_PATH}/rows`, {
    id: "deleteRows",
    summary: "Delete the rows that match",
    // The count tells what was stored.
    need: ["write", "read"],
    query: {
      where: whereParameter.describe('Conditions as JSON. If they are too long for a URL, send the body {"where": …}.'),
    },
    reply: deletedShape,
  }, async (call) => json(await call.table.deleteWhere(await filterOfDelete(call))));

  api.route("post", `${TABLE_PATH}/erase`, {
    id: "erase",
    summary: "Remove the rows that match, and after the grace period every trace of them",
    need: "admin",
    body: filterBody,
    reply: erasedShape,
  }, async (call) => json(await call.wholeTable.erase((await call.json(filterBody)).where)));
}
