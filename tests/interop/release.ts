// Release 0.1, taken from git history, to run beside this code.
import { pathToFileURL } from "node:url";
import { open } from "../../mod.ts";
import { ROOT, Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { changesOf } from "../support/site.ts";

const RELEASE = "f3eb476";
const DENO = [Deno.execPath(), "run", "-A", "--no-check", "-c", "release/deno.json"];
export const REFUSAL = { code: "corrupt", message: /format version 2, and this release reads 1\. Upgrade Freshet/ };

export async function unpackRelease(box: Sandbox) {
  const { code, stderr } = await box.start(["git", "-C", ROOT, "archive", "-o", box.path("release.tar"), RELEASE])
    .ended;
  const mend = "This test needs a clone with its history: run git fetch --unshallow.";
  assert.equal(code, 0, `Cannot find release 0.1, commit ${RELEASE}. ${mend}\n${stderr}`);
  Deno.mkdirSync(box.path("release"));
  await box.run(["tar", "-xf", "release.tar", "-C", "release"]);
}

/** Starts a server of the release, and returns the release's own client of it, with the server's `url`. */
export async function startRelease(box: Sandbox, kv = "shared.db") {
  const server = box.start([...DENO, "release/http/main.ts", "--host", "127.0.0.1", "--port", "0", "--kv", kv]);
  const [url] = await server.says(/http:\/\/127\.0\.0\.1:\d+(?=\s)/);
  const { connect } = await import(pathToFileURL(box.path("release/http/client/mod.ts")).href);
  return Object.assign(connect(url), { url });
}

/**
 * Runs the release's upkeep with no grace period, and returns "done" or the error's code. A server's grace period cannot
 * be set, so this uses the release's library. `aheadMs` puts its clock forward.
 */
export async function maintainAsRelease(box: Sandbox, aheadMs = 0) {
  const program = `import { open } from "./mod.ts";
    const { now } = Date;
    Date.now = () => now() + ${aheadMs};
    await using db = await open({ kv: ${JSON.stringify(box.path("shared.db"))}, upkeep: false, graceMs: 0 });
    console.log(await db.maintain().then(() => "done", (error) => error.code));`;
  box.write("release/sweep.ts", program);
  return (await box.run([...DENO, "release/sweep.ts"])).trim();
}

/** A table's changes without their ids, which are shorter in the release. */
export async function feedOf(table) {
  return (await changesOf(table)).map(({ id: _, ...change }) => change);
}

/** `db` is this code and `old` a server of the release, both on the file that `kv` has open. */
export function test(name: string, body) {
  Deno.test(name, async () => {
    await using box = new Sandbox();
    await unpackRelease(box);
    await using db = await open({ kv: box.path("shared.db"), upkeep: false });
    using kv = await Deno.openKv(box.path("shared.db"));
    await using old = await startRelease(box);
    await body({ box, db, kv, old });
  });
}
