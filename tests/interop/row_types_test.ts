import { assert } from "../support/assert.ts";

const FIXTURES = [
  "row_types",
  "definitions",
  "calls",
  "atomic",
  "aggregates",
  "queries",
  "views",
  "lifecycle",
  "released",
];

/** A table of 200 columns, a view of them and a commit of 50 steps, within the compiler's limits on recursion. */
function largeProgram(): string {
  const types = ["string?", "decimal(38,30)?", "timestamp?"];
  const columns = Object.fromEntries(
    Array.from({ length: 200 }, (_, index) => [`c${index}`, index === 0 ? "int32" : types[index % types.length]]),
  );
  const select = Object.fromEntries(Object.keys(columns).slice(4).map((name) => [name, `max(${name})`]));
  const steps = Array.from(
    { length: 50 },
    (_, index) => `.patch(wide, { c0: ${index} }, { if: { c0: 1 }, returning: true })`,
  );
  return `
    import { db } from "${import.meta.resolve("../schema/fixtures/support.ts")}";
    const wide = await db.createTable({
      name: "wide",
      columns: ${JSON.stringify(columns)},
      primaryKey: ["c0"],
      partitionBy: ["bucket(4, c0)"],
    });
    const result = await db.atomic()${steps.join("")}.commit();
    if (result.ok) result.results[49].returned[0]?.c199 satisfies string | null | undefined;
    const view = await wide.createView({ name: "view", groupBy: ["c3"], select: ${JSON.stringify(select)} });
    (await view.get({ c3: null }))?.c199 satisfies string | null | undefined;
  `;
}

Deno.test("the compiler infers rows and results, refuses mistakes, and takes what the release took", async () => {
  const large = await Deno.makeTempFile({ suffix: ".ts" });
  try {
    await Deno.writeTextFile(large, largeProgram());
    const args = [
      "check",
      "--quiet",
      large,
      ...FIXTURES.map((name) => import.meta.resolve(`../schema/fixtures/${name}.ts`)),
    ];
    const { success, stderr } = await new Deno.Command(Deno.execPath(), { args, env: { NO_COLOR: "1" } }).output();
    assert(success, new TextDecoder().decode(stderr));
  } finally {
    await Deno.remove(large);
  }
});
