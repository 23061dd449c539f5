// What the making and the testing of stored databases share.
import { cpSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { openWith } from "../../actors/api/open.ts";
import { connect, createHandler } from "../../mod.ts";
import { type Host, systemHost } from "../../storage/host.ts";
import { FolderStore } from "../../storage/lake/folder_store.ts";

/** A folder that make_fixture.ts wrote. */
export class Fixture {
  readonly #folder: string;
  readonly expected;

  constructor(name: string) {
    this.#folder = `${import.meta.dirname}/${name}`;
    this.expected = JSON.parse(new TextDecoder().decode(this.read("expected.json")));
  }

  read(file: string): Uint8Array {
    return new Uint8Array(gunzipSync(Deno.readFileSync(`${this.#folder}/${file}.gz`)));
  }

  /** Copies the lake to a temporary folder, with the KV file or without it. */
  copy({ database }: { database: boolean }): { folder: string; kv: string } & Disposable {
    const folder = Deno.makeTempDirSync();
    const kv = `${folder}/freshet.db`;
    cpSync(`${this.#folder}/lake`, `${folder}/lake`, { recursive: true });
    if (database) Deno.writeFileSync(kv, this.read("freshet.db"));
    return { folder, kv, [Symbol.dispose]: () => Deno.removeSync(folder, { recursive: true }) };
  }
}

/** A clock that runs from `start`, whatever today's date is, so that rows and keys expire only when it is moved. */
function clockFrom(start: number): Host & { advance(ms: number): void } {
  let offset = start - performance.now();
  return { ...systemHost, now: () => Math.floor(offset + performance.now()), advance: (ms) => void (offset += ms) };
}

/** Opens the database and the lake in a folder, at a given time. */
export async function openAt(folder: string, now: number, tuning = {}) {
  const clock = clockFrom(now);
  // Iceberg's metadata holds whole paths. With this one the lake never moves, and names no machine's folder.
  const lake = Object.assign(new FolderStore(`${folder}/lake`, clock), { url: "file:///lake" });
  const db = await openWith({ kv: `${folder}/freshet.db`, upkeep: false }, { host: clock, lake, tuning });
  return { db, clock, lake, [Symbol.asyncDispose]: () => db.close() };
}

export function clientOf(db, token: string) {
  return connect("http://localhost", { fetch: createHandler(db, { token: "admin-token-for-this-test" }), token });
}
