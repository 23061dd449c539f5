// Code to copy.
import { token } from "./api.js";
import { card, h } from "./dom.js";

/**
 * @param {string} title
 * @param {string} code
 */
export function snippet(title, code) {
  const pre = h("pre", { tabindex: 0 }, code);
  const button = h("button", { class: "copy", click: copy }, "Copy");
  async function copy() {
    getSelection()?.selectAllChildren(pre);
    try {
      await navigator.clipboard.writeText(code);
      button.textContent = "Copied";
    } catch {
      // A page on plain HTTP has no clipboard, except on loopback.
      button.textContent = "Selected";
    }
  }
  const element = card(title, button, pre);
  element.classList.add("snippet");
  return element;
}

/**
 * One word of a shell command, whatever it holds.
 * @param {string} text
 */
export function shellWord(text) {
  return /^[\w%+,./:=@-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

/** How a request with a JSON body begins. It names the token's variable, and never holds the token. */
export function curlCommand() {
  const auth = token.get() ? ` -H "Authorization: Bearer $FRESHET_TOKEN"` : "";
  return `curl${auth} -H 'Content-Type: application/json'`;
}
