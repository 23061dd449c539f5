// The code blocks of a page of the manual, made ready to run outside the checkout.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { ROOT, type Sandbox } from "./harness.ts";

/** The address that the manual gives a server. */
export const DOCS_URL = "http://127.0.0.1:8787";

const ENTRY_POINT = /from "[^"]*?(http\/client\/)?mod\.ts"/g;

export interface Block {
  language: string;
  code: string;
  line: number;
  /** From a first line such as `// tables.ts` or `# bill.py`. */
  name?: string;
}

export function blocksOf(page: string): Block[] {
  const text = Deno.readTextFileSync(join(ROOT, page));
  return [...text.matchAll(/^```(\w*)\n(.*?)^```$/gms)].map(({ 1: language, 2: code, index }) => ({
    language,
    code,
    line: text.slice(0, index).split("\n").length,
    name: /^(?:\/\/|#) (\w+\.\w+)\b/.exec(code)?.[1],
  }));
}

/** Whether it is a whole program, and not a fragment. */
export function isComplete({ language, code, name }: Block) {
  return language === "ts" && (name !== undefined || code.search(ENTRY_POINT) >= 0);
}

/** Points its imports at this checkout, and its requests at the server at `url`. */
export function runnable(code: string, url = DOCS_URL) {
  const entry = (_: string, client = "") => `from "${pathToFileURL(join(ROOT, client, "mod.ts"))}"`;
  return code.replace(ENTRY_POINT, entry).replaceAll(DOCS_URL, url);
}

export function saveNamed(box: Sandbox, blocks: Block[], url?: string) {
  for (const { name, code } of blocks) if (name) box.write(name, runnable(code, url));
}

/** Runs a script with no network but loopback. */
export function script(...args: string[]) {
  const permissions = ["-RWES", "--allow-net=127.0.0.1,localhost"];
  return [Deno.execPath(), "run", "--no-config", "--unstable-kv", ...permissions, ...args];
}

/** Makes `Deno.serve` take a free port on loopback, whatever the script asks for. */
export const SERVE_ON_LOOPBACK = { DENO_SERVE_ADDRESS: "tcp:127.0.0.1:0" };
