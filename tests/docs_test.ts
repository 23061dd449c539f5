// Runs every whole program in the README and the manual, each in an empty folder.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { serve } from "../http/serve.ts";
import { blocksOf, DOCS_URL, isComplete, runnable, saveNamed, script, SERVE_ON_LOOPBACK } from "./cli/doc_blocks.ts";
import { ROOT, Sandbox } from "./cli/harness.ts";
import { assert } from "./support/assert.ts";

function pagesUnder(folder: string): string[] {
  return [...Deno.readDirSync(join(ROOT, folder))].flatMap(({ name, isDirectory }) =>
    isDirectory ? pagesUnder(`${folder}/${name}`) : name.endsWith(".md") ? [`${folder}/${name}`] : []
  ).sort();
}

const pages = ["README.md", ...pagesUnder("docs")];

for (const page of pages) {
  const blocks = blocksOf(page);
  const named = blocks.filter(({ name }) => name);
  for (const block of blocks.filter(isComplete)) {
    Deno.test(`the program at ${page}:${block.line} runs`, async () => {
      await using box = new Sandbox(SERVE_ON_LOOPBACK);
      await using server = [block, ...named].some(({ code }) => code.includes(DOCS_URL))
        ? await serve({ port: 0, kv: ":memory:", lake: box.path("server-lake"), log: "off" })
        : null;
      saveNamed(box, named, server?.url);
      box.write("example.ts", runnable(block.code, server?.url));
      if (!/Deno\.serve\(|follow: true/.test(block.code)) return void await box.run(script("example.ts"));

      // A server or a follower may never end by itself, so it only has to get as far as its first words.
      const running = box.start(script("example.ts"));
      const spoke = running.says(/^(?!error|Warning|Download|Blocking)\S/).then(() => true, () => false);
      assert.ok(await spoke || (await running.ended).code === 0, running.stderr);
    });
  }
}

Deno.test("the README has a whole program", () => {
  assert.ok(blocksOf("README.md").some(isComplete));
});

function proseOf(page: string): string {
  return Deno.readTextFileSync(join(ROOT, page)).replace(/^```.*?^```$/gms, "");
}

/** As GitHub makes them from headings. */
function anchorsOf(page: string): string[] {
  const headings = [...proseOf(page).matchAll(/^#+ (.*)/gm)];
  return headings.map(([, heading]) => heading.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-"));
}

Deno.test("links between pages lead to a file, and to a heading that it has", () => {
  const broken = pages.flatMap((page) =>
    [...proseOf(page).matchAll(/\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)/g)].flatMap(([link, file, anchor]) => {
      const target = file ? join(page, "..", file) : page;
      const holds = existsSync(join(ROOT, target)) && (!anchor || anchorsOf(target).includes(anchor));
      return holds ? [] : [`${page}: ${link.slice(2, -1)}`];
    })
  );
  assert.deepEqual(broken, []);
});
