// What the overview shows to a row token, which may not read a table's totals.
import { linkTo } from "./address.js";
import { post, SLOW_MS, untilAnswered } from "./api.js";
import { card, h, problem } from "./dom.js";
import { counted } from "./format.js";

const COUNT = { select: { rows: "count()" } };

/**
 * Counting is a scan, so it waits to be asked for.
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function ownRows(name, signal) {
  const answer = h("div", { role: "status" });
  let isCounting = false;
  async function click() {
    if (isCounting) return;
    isCounting = true;
    answer.replaceChildren("Counting…");
    try {
      /** @type {{ rows: { rows: number }[] }} */
      const { rows } = await untilAnswered(signal, () => post([name, "aggregate"], COUNT, signal, SLOW_MS));
      answer.replaceChildren(h("strong", {}, counted(rows[0].rows, "row")));
    } catch (error) {
      answer.replaceChildren(problem(error));
    }
    isCounting = false;
  }
  return card(
    "Your rows",
    h(
      "p",
      {},
      "This token may read only some of the table's rows, so totals, partitions, lags and errors are left out. ",
      "You can ",
      h("a", { href: linkTo(name, "rows") }, "browse"),
      " and ",
      h("a", { href: linkTo(name, "query") }, "aggregate"),
      " those that it may read.",
    ),
    h("div", { class: "toolbar note" }, h("button", { click }, "Count them"), answer),
  );
}
