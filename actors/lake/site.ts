// One table's place in the lake, as one instance sees it, and the committed state that every step starts from.
import { assert } from "../../storage/errors.ts";
import { randomId } from "../../storage/host.ts";
import { LakeContents } from "../../storage/lake/contents.ts";
import { VERSION_HINT } from "../../storage/lake/names.ts";
import { type ObjectStore, TableFolder } from "../../storage/lake/object_store.ts";
import type { Pause } from "../../storage/lake/row_groups.ts";
import type { TableJson } from "../../storage/lake/table_json.ts";
import type { Context } from "../context.ts";
import type { TableActor } from "../metadata/table_actor.ts";
import type { TableState } from "../metadata/table_state.ts";
import { firstFolder } from "./progress.ts";
import { publish } from "./publish.ts";
import { commitRecord, type LakeRecord, readRecord, type RecordReading } from "./record.ts";

export interface LakeHead extends RecordReading {
  /** At least as new as the record. */
  readonly state: TableState;
  /** Where the table writes. */
  readonly folder: TableFolder;
  /** What `version-hint.text` said just before the record was read, or 0. */
  readonly hinted: number;
}

/** A restored table's record names the folder of the original, which is not its own to write to. */
function ownFolder(state: TableState, record: LakeRecord | undefined): string {
  const first = firstFolder(state);
  return [record?.rebuildIn, record?.folder].find((path) => path?.startsWith(first)) ?? first;
}

export async function readHint(folder: TableFolder): Promise<number> {
  const text = new TextDecoder().decode(await folder.readIfThere(VERSION_HINT) ?? undefined);
  return /^\d{1,15}$/.test(text) ? Number(text) : 0;
}

export function readTableJson(folder: TableFolder, name: string): Promise<TableJson> {
  return folder.decode(name, (bytes) => JSON.parse(new TextDecoder().decode(bytes)));
}

export class Site {
  readonly context: Context;
  /** Where the last head was. */
  #path: string | undefined;

  constructor(readonly actor: TableActor, readonly objects: ObjectStore, readonly pause: Pause) {
    this.context = actor.context;
  }

  folder(path: string): TableFolder {
    return new TableFolder(this.objects, path);
  }

  /** A folder that no other copy of this database will choose. */
  freshFolder(state: TableState): TableFolder {
    return this.folder(`${firstFolder(state)}-${randomId(this.context.host)}`);
  }

  async head(): Promise<LakeHead> {
    for (let known = await this.actor.state();;) {
      const folder = this.folder(this.#path ?? firstFolder(known));
      const hinted = await readHint(folder);
      const reading = await readRecord(known);
      const state = await this.actor.refresh();
      this.#path = ownFolder(state, reading.record);
      if (state.current.space === known.current.space && this.#path === folder.path) {
        return { ...reading, state, folder, hinted };
      }
      known = state;
    }
  }

  /** The files of the snapshot whose manifest list is `list`. */
  async contents(folder: TableFolder, list: string): Promise<LakeContents> {
    const { cache } = this.context;
    const known = cache.use(cache.named<LakeContents>(folder.url));
    const contents = await LakeContents.load(folder, list, known);
    if (contents !== known) this.remember(folder, contents);
    return contents;
  }

  remember(folder: TableFolder, contents: LakeContents): void {
    this.context.cache.hold(contents, contents.memoryBytes, folder.url);
  }

  /** Writes the metadata file that `record` names, if it is new, and makes `record` the table's unless it lost a race. */
  async commit(head: LakeHead, record: LakeRecord, json?: TableJson): Promise<boolean> {
    const { state, check, folder } = head;
    assert(!json || record.version > (head.record?.version ?? 0), "a lake's version does not rise");
    if (json) await folder.write(record.metadata, new TextEncoder().encode(JSON.stringify(json)));
    if (!await commitRecord(this.actor, state, check, record)) return false;
    if (json) await publish(this, head, record);
    return true;
  }
}
