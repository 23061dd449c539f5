// Every route is used with a row token that has all rights, beside other tenants whose values have a marker in them.
import { Buffer } from "node:buffer";
import { ADMIN, equal } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { OTHER_USES, READS, REFUSED } from "./walk_routes.ts";
import { markersIn, TABLES, walkSite } from "./walk_site.ts";

const ENOUGH = Symbol("enough");

async function routesOf(site) {
  const { paths } = (await site.call("GET", "/openapi.json")).body;
  return new Map(
    Object.entries(paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, { operationId }]) => [operationId, { method: method.toUpperCase(), path }])
    ),
  );
}

/** The whole body, or of an event stream, as far as the first message that has all there is. */
async function textOf(response: Response) {
  const isEndless = response.headers.get("content-type")?.startsWith("text/event-stream");
  let text = "";
  for await (const chunk of response.body ?? []) {
    text += Buffer.from(chunk).toString("latin1");
    if (isEndless && /("caughtUp":true|"rows":).*\n\n/.test(text)) break;
  }
  return text;
}

async function exchange(site, token: string, method: string, url: string, { body, headers } = {}) {
  const response = await site.send(method, url, { token, body, headers });
  const text = await textOf(response);
  const isJson = text !== "" && response.headers.get("content-type") === "application/json";
  const { status } = response;
  const sent = `${method} ${url} ${JSON.stringify(body)}`;
  // An error may quote the name that its request gave.
  const told = status === 404 ? text.replaceAll(decodeURIComponent(url.split("/").at(-1)), "") : text;
  const markers = markersIn(`${[...response.headers].join("\n")}\n${told}`);
  return { sent, status, text, markers, body: isJson ? JSON.parse(text) : undefined };
}

/** Runs `use` of one route on one table, until an exchange `isEnough`, and returns the exchanges. */
async function visit(site, token: string, { method, path }, table: string, use, isEnough = (_exchange) => false) {
  const exchanges = [];
  async function ask({ name, query = {}, ...request } = {}) {
    const given = Object.entries(query).filter(([, value]) => value !== undefined);
    const search = new URLSearchParams(
      given.map(([key, value]) => [key, typeof value === "object" ? JSON.stringify(value) : value]),
    );
    const filled = path.replace("{table}", table).replace("{name}", name).replace("{id}", site.otherTokenId);
    exchanges.push(await exchange(site, token, method, given.length > 0 ? `${filled}?${search}` : filled, request));
    if (isEnough(exchanges.at(-1))) throw ENOUGH;
    return exchanges.at(-1);
  }
  async function call(rest: string, body?) {
    return (await site.call(body ? "POST" : "GET", `/v1/tables/${table}/${rest}`, { token, body })).body;
  }
  const names = ["job", "jobSECRET", site.otherReader];
  await use({ ask, call, table, names }).catch((thrown) => thrown === ENOUGH || Promise.reject(thrown));
  return exchanges;
}

function assertClean(exchanges) {
  for (const { sent, status, text, markers } of exchanges) {
    equal(markers, [], `${sent} told ${text}`);
    assert(status < 500, `${sent} failed with ${text}`);
  }
}

function succeeded({ status }) {
  return status < 300;
}

Deno.test("a row token is walked through every route", async (t) => {
  await using site = await walkSite();
  const { token } = site;
  const routes = await routesOf(site);
  const before = await site.othersState();
  const tablesFor = (id) => routes.get(id).path.includes("{table}") || /^(poll|commitAt)/.test(id) ? TABLES : ["keyed"];

  await t.step("the walk knows each route, and no others", () => {
    equal([READS, OTHER_USES, REFUSED].flatMap(Object.keys).sort(), [...routes.keys()].sort());
  });

  await t.step("reads give its own rows alone, where the admin's token finds the markers", async () => {
    for (const [id, use] of Object.entries(READS)) {
      for (const table of tablesFor(id).filter((table) => id !== "lookup" || table !== "events")) {
        const own = await visit(site, token, routes.get(id), table, use);
        assertClean(own);
        assert(own.some((one) => succeeded(one) && one.text.includes("OWN")), `${id} gave no row of ${table}`);
        const hasMarkers = ({ markers }) => markers.length > 0;
        const admins = await visit(site, ADMIN, routes.get(id), table, use, hasMarkers);
        assert(admins.some(hasMarkers), `${id} hides ${table} from the admin too`);
      }
    }
  });

  await t.step("the admin's token finds markers in cursors, page tokens, resets and descriptions too", async () => {
    const markersAt = async (path) => (await exchange(site, ADMIN, "GET", `/v1/tables/${path}`)).markers;
    assert((await markersAt("wal/rows?columns=amount&limit=1")).includes("aSECRET"));
    assert((await markersAt("wal/changes?columns=amount&limit=1")).includes("aSECRET"));
    const { body: { changes } } = await site.call("GET", "/v1/tables/parted/changes?from=earliest");
    assert(changes.some(({ op, partition }) => op === "reset" && partition.values.region === "droppedSECRET"));
    equal(new Set(await markersAt("keyed")), new Set(["viewSECRET", "jobSECRET"]));
    assert((await markersAt("parted/stats")).includes("regionSECRET"));
    // The admin's and the other tenant's, with two names each, as consumers and as groups.
    equal(before.readers.length, TABLES.length * 8);
  });

  await t.step("its other uses tell of no other tenant", async () => {
    for (const [id, use] of Object.entries(OTHER_USES)) {
      const exchanges = [];
      for (const table of tablesFor(id)) exchanges.push(...await visit(site, token, routes.get(id), table, use));
      assertClean(exchanges);
      assert(exchanges.some(succeeded), `${id} never succeeded`);
    }
  });

  await t.step("the remaining routes are forbidden", async () => {
    for (const [id, request] of Object.entries(REFUSED)) {
      for (const table of tablesFor(id)) {
        const [refusal] = await visit(site, token, routes.get(id), table, ({ ask }) => ask(request));
        assertClean([refusal]);
        equal(refusal.status, 403, `${refusal.sent} told ${refusal.text}`);
      }
    }
  });

  await t.step("so is the catalog, and the console has only its files", async () => {
    const { endpoints } = (await site.call("GET", "/iceberg/v1/config")).body;
    for (const endpoint of ["GET /v1/config", ...endpoints]) {
      const [method, path] = endpoint.replace("{prefix}/", "").replace("{namespace}", "default").split(" ");
      const url = `/iceberg${path.replace("{table}", "keyed")}`;
      assert(succeeded(await exchange(site, ADMIN, method, url)), endpoint);
      const refusal = await exchange(site, token, method, url);
      equal([refusal.status, refusal.markers], [403, []], endpoint);
    }
    for (const [path, expected] of [["/", 200], ["/console/app.js", 200], ["/console/nope", 404], ["/v1/nope", 404]]) {
      const { status, markers } = await exchange(site, token, "GET", path);
      equal([status, markers], [expected, []], path);
    }
  });

  await t.step("nothing of the other tenants has changed", async () => {
    await site.db.table("totals").catchUp();
    equal(await site.othersState(), before);
  });
});
