// This client's followers against a server of release 0.1, which has no shared poll.
import { connect } from "../../mod.ts";
import { eventually } from "../cli/harness.ts";
import { assert, failure } from "../support/assert.ts";
import { test } from "./release.ts";

test("several followers of one client work against release 0.1, and a filter is refused", async ({ old }) => {
  const refused = [];
  await using client = connect(old.url, {
    async fetch(request) {
      const response = await fetch(request);
      if (!response.ok) refused.push(new URL(request.url).pathname);
      return response;
    },
  });
  const seen = { red: [], green: [], blue: [] };
  const following = [];
  for (const name of Object.keys(seen)) {
    const table = await client.createTable({ name, columns: { n: "int32" } });
    following.push((async () => {
      for await (const { changes } of table.changes({ follow: true })) {
        seen[name].push(...changes.map(({ after }) => after.n));
      }
    })());
  }
  for (const n of [1, 2, 3]) {
    for (const name of Object.keys(seen)) {
      await client.table(name).append({ n });
      await eventually(`${name} has ${n}`, () => seen[name].includes(n));
    }
  }
  assert.deepEqual(seen, { red: [1, 2, 3], green: [1, 2, 3], blue: [1, 2, 3] });
  assert.deepEqual([...new Set(refused)], ["/v1/changes"]);

  // A server that ignored the filter would send rows that do not match.
  await failure("invalid", () => client.table("red").changes({ where: { n: 1 } }).next());
  await client.close();
  await Promise.all(following);
});
