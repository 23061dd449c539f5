// The temporary folder of one query. It goes when the process exits. A process that is killed outright cannot see to
// that, so each holds a lock on a file in its folder, and the next query removes the folders whose lock is free.
import { dirname, join, resolve } from "node:path";

const PREFIX = "freshet-sql-";
const LOCK_FILE = "lock";

export async function makeScratchFolder(): Promise<string> {
  const folder = resolve(Deno.makeTempDirSync({ prefix: PREFIX }));
  // The file gets its name only once it is locked, or another query could take this folder for an abandoned one.
  const unnamed = join(folder, `${LOCK_FILE}.partial`);
  const lock = Deno.createSync(unnamed);
  addEventListener("unload", () => {
    lock.close();
    try {
      Deno.removeSync(folder, { recursive: true });
    } catch {
      // DuckDB may still be writing there, after a second Ctrl-C. The next query removes what is left.
    }
  });
  lock.lockSync(true);
  Deno.renameSync(unnamed, join(folder, LOCK_FILE));
  await removeAbandoned(folder).catch(() => {});
  return folder;
}

async function removeAbandoned(own: string): Promise<void> {
  const parent = dirname(own);
  for await (const { name, isDirectory } of Deno.readDir(parent)) {
    const folder = join(parent, name);
    if (!isDirectory || !name.startsWith(PREFIX) || folder === own) continue;
    if (await isAbandoned(folder)) await Deno.remove(folder, { recursive: true });
  }
}

/** False where it cannot tell: the folder is another user's, or this Deno has no `tryLock`. */
async function isAbandoned(folder: string): Promise<boolean> {
  try {
    using lock = await Deno.open(join(folder, LOCK_FILE), { write: true });
    return await lock.tryLock(true);
  } catch {
    return false;
  }
}
