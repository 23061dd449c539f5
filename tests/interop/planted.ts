// Real servers whose code differs in one place.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { ROOT } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";

/** The flags that make a server load `file` with one piece of its text replaced. */
export function planted(folder, file, right, wrong) {
  const original = pathToFileURL(join(ROOT, file));
  const text = Deno.readTextFileSync(original);
  assert(text.includes(right), `${file} no longer has: ${right}`);
  const broken = text.replace(right, wrong).replaceAll(
    /from "(\.[^"]+)"/g,
    (_, path) => `from "${new URL(path, original)}"`,
  );
  Deno.writeTextFileSync(join(folder, "broken.ts"), broken);
  Deno.writeTextFileSync(join(folder, "imports.json"), JSON.stringify({ imports: { [original.href]: "./broken.ts" } }));
  return ["--import-map", join(folder, "imports.json")];
}
