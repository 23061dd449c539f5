// The code that stores a query as a view. Users' text enters it only as JSON strings, and the shell gets those quoted.
import { ROOT, token } from "./api.js";
import { h, problem } from "./dom.js";
import { curlCommand, shellWord, snippet } from "./snippet.js";

/** @import { Description } from "./api.js" */
/** @typedef {ReturnType<typeof import("./query_model.js").aggregateOf>} Aggregate */

const LINE_CHARACTERS_MAX = 64;
const NAME_CHARACTERS_MAX = 128;
const TABLE_NAME = new RegExp(`^[\\w-]{1,${NAME_CHARACTERS_MAX}}$`);
/** What cannot be seen, what would reorder or break a line, and what would end a page's script. */
const UNSAFE = /[\p{C}\p{Zl}\p{Zp}]|<(?=[/!])/gu;

/** @param {string} text */
function escaped(text) {
  return text.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");
}

/**
 * A value on one line, as JSON, or with `bareKeys` as TypeScript.
 * @param {unknown} value
 * @param {boolean} bareKeys
 * @returns {string}
 */
function literal(value, bareKeys) {
  if (Array.isArray(value)) return `[${value.map((item) => literal(item, bareKeys)).join(", ")}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value).replace(UNSAFE, escaped);
  const members = membersOf(value, bareKeys).join(", ");
  return bareKeys ? `{ ${members} }` : `{${members}}`;
}

/**
 * @param {object} object
 * @param {boolean} bareKeys
 */
function membersOf(object, bareKeys) {
  return Object.entries(object).map(([key, value]) => {
    const isBare = bareKeys && /^[A-Za-z_]\w*$/.test(key);
    return `${isBare ? key : literal(key, bareKeys)}: ${literal(value, bareKeys)}`;
  });
}

/**
 * @param {string} option
 * @param {string | object} value
 */
function optionLines(option, value) {
  const line = `  ${option}: ${literal(value, true)},`;
  if (typeof value === "string" || line.length <= LINE_CHARACTERS_MAX) return [line];
  return [`  ${option}: {`, ...membersOf(value, true).map((member) => `    ${member},`), "  },"];
}

/**
 * @param {string} source
 * @param {string} name
 * @param {Aggregate} aggregate
 */
function typescript(source, name, { stored, reading }) {
  const url = literal(ROOT.href.replace(/\/$/, ""), true);
  const options = token.get() ? `, { token: Deno.env.get("FRESHET_TOKEN") }` : "";
  return [
    `import { connect } from "./http/client/mod.ts";`,
    "",
    `await using db = connect(${url}${options});`,
    `const view = await db.table(${literal(source, true)}).createView({`,
    ...Object.entries({ name, ...stored }).flatMap(([option, value]) => optionLines(option, value)),
    "});",
    `const rows = view.scan(${literal({ ...reading, fresh: true }, true)});`,
    "for await (const row of rows) console.log(row);",
  ].join("\n");
}

/**
 * @param {string} source
 * @param {string} name
 * @param {Aggregate} aggregate
 */
function shell(source, name, { stored, reading }) {
  const url = new URL(`v1/tables/${name}`, ROOT).href;
  const curl = curlCommand();
  const members = membersOf({ from: source, ...stored }, false).map((member) => `    ${member}`).join(",\n");
  return [
    `${curl} -X PUT ${shellWord(url)} \\`,
    `  -d ${shellWord(`{"view": {\n${members}\n  }}`)}`,
    `${curl} ${shellWord(`${url}/scan`)} \\`,
    `  -d ${shellWord(literal({ ...reading, fresh: true }, false))}`,
  ].join("\n");
}

/**
 * @param {string} source
 * @param {Aggregate} aggregate
 */
function usualName(source, { stored: { groupBy } }) {
  const ending = groupBy ? `_by_${Object.keys(groupBy).join("_")}` : "_totals";
  const plain = ending.replace(/[^A-Za-z0-9-]+/g, "_").replace(/_$/, "").slice(0, NAME_CHARACTERS_MAX / 2);
  return source.slice(0, NAME_CHARACTERS_MAX / 2 - 1) + plain;
}

/** @param {Description["definition"]} definition */
export function viewCode({ name: source, changelog }) {
  const input = h("input", { spellcheck: "false", input: draw });
  const label = h("label", {}, "Name of the view", input);
  const body = h("div", { class: "codes" });
  /** @type {Aggregate} */
  let aggregate;

  function content() {
    const name = input.value.trim() || input.placeholder;
    if (changelog === "wal") {
      const why = `This table cannot have views: with changelog "wal", its updates do not say what they replace.`;
      return [h("p", { class: "caution" }, why)];
    }
    if (!aggregate.stored.groupBy && !aggregate.stored.select) return [problem("A view needs a group or a measure.")];
    if (!TABLE_NAME.test(name)) return [problem(`A name has 1 to ${NAME_CHARACTERS_MAX} of A-Z a-z 0-9 _ -.`)];
    if (name === source) return [problem("A view needs a name other than its source's.")];
    const notes = [
      "A view stores this result and keeps it up to date.",
      Object.keys(aggregate.reading).length > 0 &&
      "Order and limit are no part of a view: it keeps every group, and the code applies them when it reads.",
      token.get() && "Making one takes the admin's token, in FRESHET_TOKEN.",
    ];
    return [
      h("p", { class: "faint" }, notes.filter(Boolean).join(" ")),
      snippet("TypeScript", typescript(source, name, aggregate)),
      snippet("Shell", shell(source, name, aggregate)),
    ];
  }

  function draw() {
    body.replaceChildren(...content());
  }

  label.hidden = changelog === "wal";
  return {
    element: h("section", { class: "as-view", "aria-label": "As a view" }, h("h2", {}, "As a view"), label, body),
    /** @param {Aggregate} next */
    update(next) {
      aggregate = next;
      input.placeholder = usualName(source, next);
      draw();
    },
  };
}
