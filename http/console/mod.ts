// Serves the console's files. They lie beside this module, on a disk or at the URL that it was imported from.
import { FreshetError } from "../../storage/errors.ts";
import { PAGE_FILES } from "./files.ts";

/** Every path that is served, with its file. */
const FILES = new Map([["/", "index.html"], ...PAGE_FILES.map((name) => [`/console/${name}`, name] as const)]);

const TYPES: Record<string, string> = {
  html: "text/html",
  css: "text/css",
  js: "text/javascript",
  svg: "image/svg+xml",
};

// Trusted Types make the browser refuse `innerHTML` and its kin, so users' text cannot become markup by a slip.
const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join("; ");

const texts = new Map<string, string>();

/** The page's links to its files, which are relative. */
const LINKS = /(?<= (?:href|src)=")(?!#)/g;

/**
 * The reply for `/` or `/console/*`, or null if the console has no such file. `path` is what follows `basePath`, and is
 * empty if the page was asked for with no final slash.
 */
export async function consoleFile(path: string, basePath = ""): Promise<Response | null> {
  const name = FILES.get(path || "/");
  if (!name) return null;
  if (!texts.has(name)) texts.set(name, await read(new URL(`./page/${name}`, import.meta.url)));
  const text = texts.get(name)!;
  // At `/db`, links start from `/`. A redirect to `/db/` would loop on a host that takes final slashes off.
  const folder = `${basePath.split("/").at(-1)}/`;
  return new Response(path === "" ? text.replace(LINKS, folder) : text, {
    headers: {
      "content-type": `${TYPES[name.split(".")[1]]}; charset=utf-8`,
      "content-security-policy": POLICY,
      "x-content-type-options": "nosniff",
      "referrer-policy": "no-referrer",
      "cache-control": "no-cache",
    },
  });
}

async function read(url: URL): Promise<string> {
  try {
    if (url.protocol === "file:") return await Deno.readTextFile(url);
    const response = await fetch(url);
    const text = await response.text();
    if (!response.ok) throw new Error(`status ${response.status}`);
    return text;
  } catch (cause) {
    const flag = url.protocol === "file:" ? "--allow-read" : "--allow-net";
    const message = `Cannot read the console's file ${url.pathname.split("/").pop()}. It must lie beside Freshet's ` +
      `source, and the server needs ${flag} for it.`;
    throw new FreshetError("internal", message, {}, { cause });
  }
}
