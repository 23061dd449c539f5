// Making and listing row tokens, embedded and through the client.
import { createHandler } from "../../http/handler.ts";
import { ADMIN, equal } from "../http/support.ts";
import { assert, failure } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { clientOf, holder, holding, KEYED, MINE, shared } from "../tokens/support.ts";

const MISTAKES = [
  [{ where: {} }, "invalid", /one or more conditions/],
  [{ where: null }, "invalid", /where/],
  [{ where: "tenant=mine" }, "invalid", /where/],
  [{ where: { id: 1, tenant: undefined } }, "invalid", /undefined matches nothing/],
  [{ where: { tenant: null } }, "invalid", /null matches nothing/],
  [{ where: { tenant: {} } }, "invalid", /no condition/],
  [{ where: { tenant: { like: "m%" } } }, "invalid", /not an operator/],
  [{ where: { id: "one" } }, "invalid", /table "t".*"id"/],
  [{ tables: ["t", "users"] }, "invalid", /table "users".*"tenant"/],
  [{ tables: ["t", "*"] }, "invalid", /must name its tables/],
  [{ tables: ["t", "absent"] }, "not_found", /absent/],
  [{ can: ["delete"] }, "invalid", /can/],
  [{ where: { tenant: "x".repeat(40_000) } }, "too_large", /List fewer/],
];

Deno.test("a where that would not hold the token to some rows makes no token", async () => {
  await using api = await shared(KEYED);
  for (const db of [api.db, clientOf(api, ADMIN)]) {
    for (const [mistake, code, words] of MISTAKES) {
      const error = await failure(
        code,
        () => db.createToken({ tables: ["t"], can: ["read"], where: MINE, ...mistake }),
      );
      assert.match(error.message, words);
    }
  }
  equal((await api.db.tokens.list()).map(({ id }) => id), [api.mine.id]);
});

Deno.test("the list shows a row token's tables and where, and none of its keys", async () => {
  await using api = await shared(KEYED);
  await api.db.revokeToken(api.mine.id);
  const request = { tables: ["users"], can: ["read"], where: { id: { gt: 2n ** 60n } } };
  const { id } = await clientOf(api, ADMIN).createToken(request);
  const listed = { id, ...request, where: { id: { gt: "1152921504606846976" } }, expiresAt: null };
  equal((await api.call("GET", "/v1/tokens")).body, { tokens: [listed] });
});

Deno.test("a where that its caller changes afterwards does not change the token", async () => {
  await using api = await shared(KEYED);
  const where = { tenant: { in: ["before"] } };
  const making = api.db.createToken({ tables: ["t"], can: ["read"], where });
  where.tenant.in.push("other");
  equal((await scan(holding(api, (await making).token).table)).map(({ id }) => id), [1, 5, 9]);
});

Deno.test("a row token is held to its rows on a public server too, and may be in the URL only if it just reads", async () => {
  await using api = await shared(KEYED);
  const open = { ...api, handler: createHandler(api.db, { public: true }) };
  equal((await scan(holding(open, api.mine.token).table)).length, 6);
  const inUrl = async (can) => {
    const { token } = await holder(api, { can });
    const { code, body } = await api.call("GET", `/v1/tables/t/rows?access_token=${token}`, { token: null });
    return code ?? body.rows.length;
  };
  equal(await inUrl(["read"]), 6);
  for (const can of [["consume"], ["read", "insert"], ["read", "write"]]) equal(await inUrl(can), "unauthorized");
});
