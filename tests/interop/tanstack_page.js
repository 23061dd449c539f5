// A tenant's list of orders. `shown` has every state that its live query gave it to draw.
import { createCollection, createLiveQueryCollection } from "npm:@tanstack/db@0.15.2";
import { connect } from "../../http/client/mod.ts";
import { freshetCollectionOptions } from "../../http/client/tanstack/mod.ts";

const { server, token } = Object.fromEntries(new URLSearchParams(location.search));
// Enough retries for a write to outlast a restart.
const db = connect(server, { token, retries: 50 });
const table = db.table("orders");
const page = Object.assign(globalThis, { shown: [], snapshots: 0 });

const changes = table.changes.bind(table);
table.changes = (options) => {
  if (options.from === "snapshot") page.snapshots++;
  // Small pages, so that a snapshot takes several.
  return changes({ ...options, limit: 2 });
};

page.orders = createCollection(freshetCollectionOptions({ table, db, where: { status: { ne: "archived" } } }));
page.keyOf = (id) => page.orders.getKeyFromItem({ tenant: "acme", id });
const list = createLiveQueryCollection((q) => q.from({ order: page.orders }).orderBy(({ order }) => order.id));

function draw() {
  const text = list.toArray.map(({ id, status }) => `${id}:${status}`).join(" ");
  document.body.textContent = text;
  if (text !== page.shown.at(-1)) page.shown.push(text);
}
list.subscribeChanges(draw, { includeInitialState: false });
await list.preload();
draw();
