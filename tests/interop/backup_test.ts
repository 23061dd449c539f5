// Backups under atomic commits: over the most tables, and with as many busy jobs as one read of KV takes, or more.
import {
  backUpAmid,
  checkAllResume,
  createAccounts,
  startImports,
  stepAll,
  SteppedImport,
  testLiveTransfers,
  total,
  transfer,
} from "../backup/bank.ts";
import { restored } from "../backup/support.ts";
import { range } from "../engine/world.ts";
import { assert, failure } from "../support/assert.ts";
import { Site } from "../support/site.ts";

const PAIR = ["a", "b"];
const inBoth = (count) => range(count).map((at) => PAIR[at % 2]);

testLiveTransfers(range(16).map((at) => `t${at}`));

/** `busy` and `idle` name a table for each import. */
async function bank(busy: string[], idle: string[] = []) {
  const site = new Site();
  const db = await site.open();
  await createAccounts(db, [...PAIR, "apart"]);
  const imports = await startImports(db, [...busy, ...idle]);
  const step = async () => {
    await stepAll(imports.slice(0, busy.length));
    await transfer(db, PAIR);
  };
  return { site, db, imports, step };
}

for (
  const [name, busy, idle] of [
    ["ten busy imports in two tables, beside idle ones", inBoth(10), inBoth(4)],
    ["twelve busy imports in one table", range(12).map(() => "a"), ["b"]],
    ["twelve busy imports in a table that no atomic commit writes to", [...range(12).map(() => "apart"), ...PAIR], []],
  ]
) {
  Deno.test(`a backup under transfers finishes with ${name}`, async () => {
    const { site, imports, step } = await bank(busy, idle);
    // A record that is one step behind still fits, since its open batch may have been stored. So they take two.
    const { copy } = await restored((await backUpAmid(site, () => step().then(step))).backup);
    assert.equal(await total(copy, PAIR), 0);
    await checkAllResume(imports, copy);
  });
}

Deno.test("with eleven busy imports in two tables, a backup waits for a pause, and fails if none comes", async () => {
  const { site, imports, step } = await bank(inBoth(11));
  const { copy } = await restored((await backUpAmid(site, (call) => call < 150 && step())).backup);
  assert.equal(await total(copy, PAIR), 0);
  const error = await failure("unavailable", () => backUpAmid(site, (call) => call % 5 === 0 && step()));
  assert.match(error.message, /atomic commits tie a, b to one instant/);
  assert.deepEqual(site.keys("pin"), []);
  await checkAllResume(imports, copy);
});

Deno.test("an import that ends, or begins, at any step of a backup under transfers is stored once", async () => {
  for (let at = 20, calls = Infinity; at < calls; at++) {
    const { site, db, imports, step } = await bank([], PAIR);
    const taken = await backUpAmid(site, async (call) => {
      if (call < at) await imports[0].step();
      if (call === at) await imports[0].finish();
      if (call === at + 2) imports.push(new SteppedImport(db.table("b"), 2));
      if (call >= at + 2) await imports[2].step();
      await step();
    });
    calls = Math.min(taken.calls, 100);
    const { copy } = await restored(taken.backup);
    assert.equal(await total(copy, PAIR), 0);
    await checkAllResume(imports, copy);
  }
});
