// When the commit folder waits for more commits.
import type { Commit } from "../../storage/kv/commit.ts";
import { CommitFolder } from "../../storage/kv/folder.ts";
import { assert } from "../support/assert.ts";

async function microtasks(count: number): Promise<void> {
  for (let waited = 0; waited < count; waited++) await undefined;
}

Deno.test("a key that had KV to itself does not wait for others, and folding resumes when they come", async () => {
  const groupSizes: number[] = [];
  const folder = new CommitFolder((commits) => {
    groupSizes.push(commits.length);
    return Promise.resolve({ kind: "landed", versionstamp: "0" });
  });
  const [a, b] = ["a", "b"].map((name): Commit => ({ checks: [{ key: [name], versionstamp: null }] }));
  const both = () => Promise.all([folder.commit(a), microtasks(10).then(() => folder.commit(b))]);
  await both();
  await folder.commit(a);
  await both();
  await both();
  assert.deepEqual(groupSizes, [2, 1, 1, 1, 2]);
});
