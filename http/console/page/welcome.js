// What comes before any table: the request for a token, and why there is no table to show.
import { ROOT, token } from "./api.js";
import { h, problem } from "./dom.js";
import { curlCommand, shellWord, snippet } from "./snippet.js";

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

export function nothingToRead() {
  return h(
    "div",
    { class: "welcome" },
    h("h1", {}, "This token may read no table"),
    h(
      "p",
      {},
      "No table that it names exists. The server may have others: to see them, forget this token and give another.",
    ),
  );
}

export function firstTable() {
  const base = ROOT.href.replace(/\/$/, "");
  const curl = curlCommand();
  const overHttp = [
    `${curl} -X PUT ${shellWord(`${base}/v1/tables/visits`)} \\`,
    `  -d '{"columns": {"page": "string", "count": "int64"}, "primaryKey": ["page"],`,
    `       "merge": {"engine": "aggregate", "functions": {"count": "sum"}}}'`,
    `${curl} ${shellWord(`${base}/v1/tables/visits/rows`)} \\`,
    `  -d '[{"page": "/", "count": 1}, {"page": "/", "count": 2}]'`,
  ];
  const fromFile = [
    String.raw`printf 'id,region,amount\n1,eu,20\n2,us,500\n' |`,
    `  deno task freshet import orders - --key id --url ${shellWord(base)}`,
  ];
  return h(
    "div",
    { class: "welcome" },
    h("h1", {}, "Make your first table"),
    h("p", {}, "This server has none yet. It will show here as soon as it exists."),
    token.get() &&
      h("p", {}, "First ", h("code", {}, "export FRESHET_TOKEN=…"), " in your shell, with this server's token."),
    snippet("A live counter, over HTTP", overHttp.join("\n")),
    snippet("From a file", fromFile.join("\n")),
    h(
      "p",
      { class: "faint" },
      "Run that in Freshet's folder, with ",
      h("code", {}, "npx"),
      " before ",
      h("code", {}, "deno"),
      " if you have only Node. In place of ",
      h("code", {}, "-"),
      ", give the path of your own CSV, JSON, Excel, Arrow or Parquet file.",
    ),
  );
}
