// Finds and runs the outside programs that .ci/install-* puts in place. A missing one fails the test.
import { join } from "node:path";

/** A path under the tools folder. */
export function toolPath(...parts: string[]): string {
  const root = Deno.env.get("FRESHET_TOOLS") ?? join(Deno.env.get("HOME") ?? ".", ".cache", "freshet-tools");
  return join(root, ...parts);
}

/** The same, for a file that must be there. `installer` names the script under .ci that provides it. */
export function installedTool(installer: string, ...parts: string[]): string {
  const path = toolPath(...parts);
  try {
    Deno.statSync(path);
  } catch (cause) {
    throw new Error(`Cannot find ${path}. Run .ci/${installer}.`, { cause });
  }
  return path;
}

/** Runs Python source text, or the file that a URL names, and returns what it printed. Throws if it fails. */
export async function python(script: string | URL, args: string[] = [], env: Record<string, string> = {}) {
  const program = script instanceof URL ? [decodeURIComponent(script.pathname)] : ["-c", script];
  const { success, stdout, stderr } = await new Deno.Command(installedTool("install-python", "venv", "bin", "python"), {
    args: [...program, ...args],
    env: { AWS_EC2_METADATA_DISABLED: "true", PYTHONUTF8: "1", PYTHONDONTWRITEBYTECODE: "1", TZ: "UTC", ...env },
    stdin: "null",
  }).output();
  const decoder = new TextDecoder();
  if (!success) throw new Error(`Python failed:\n${decoder.decode(stderr).slice(-8000)}`);
  return decoder.decode(stdout);
}

/** A loopback port that was free a moment ago. */
export function freePort(): number {
  const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  listener.close();
  return listener.addr.port;
}
