// What comes before any table: the request for a token, and how to make a first one.
import { ROOT, token } from "./api.js";
import { h, problem } from "./dom.js";
import { snippet } from "./snippet.js";

/**
 * @param {boolean} refused
 * @param {(token: string) => void} onToken
 */
export function tokenForm(refused, onToken) {
  // A header holds only visible ASCII.
  const input = h("input", {
    type: "password",
    autocomplete: "off",
    "aria-label": "Token",
    required: true,
    pattern: "[ -~]+",
  });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    onToken(input.value.trim());
  };
  return h(
    "div",
    { class: "welcome" },
    h("h1", {}, "This server needs a token"),
    h("p", {}, "Give its FRESHET_TOKEN, or a token that may read. It is kept in this tab only."),
    h("form", { class: "toolbar", submit }, input, h("button", { class: "primary" }, "Open")),
    refused && problem("The server refused that token. It may be mistyped, expired or revoked."),
  );
}

export function firstTable() {
  const base = ROOT.href.replace(/\/$/, "");
  const auth = token.get() ? ` -H "Authorization: Bearer $FRESHET_TOKEN"` : "";
  const curl = `curl${auth} -H 'Content-Type: application/json'`;
  const overHttp = [
    `${curl} -X PUT ${base}/v1/tables/visits \\`,
    `  -d '{"columns": {"page": "string", "count": "int64"}, "primaryKey": ["page"],`,
    `       "merge": {"engine": "aggregate", "functions": {"count": "sum"}}}'`,
    `${curl} ${base}/v1/tables/visits/rows \\`,
    `  -d '[{"page": "/", "count": 1}, {"page": "/", "count": 2}]'`,
  ];
  return h(
    "div",
    { class: "welcome" },
    h("h1", {}, "Make your first table"),
    h("p", {}, "This server has none yet. It will show here as soon as it exists."),
    snippet("A live counter, over HTTP", overHttp.join("\n")),
    snippet("From a CSV, JSON, Arrow or Parquet file", `freshet import orders orders.csv --url ${base}`),
  );
}
