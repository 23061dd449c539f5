// One table's place in the lake, as one instance sees it, and the committed state that every step starts from.
import { Contents } from "../../../storage/lake/contents.ts";
import { hintedMetadata, nameInUrl, VERSION_HINT } from "../../../storage/lake/names.ts";
import { type ObjectStore, TableFolder } from "../../../storage/lake/object_store.ts";
import type { Pause } from "../../../storage/lake/row_groups.ts";
import type { TableJson } from "../../../storage/lake/table_json.ts";
import type { Context } from "../../context.ts";
import type { TableActor } from "../../metadata/table_actor.ts";
import type { TableState } from "../../metadata/table_state.ts";
import { commitRecord, type LakeRecord, readRecord, type RecordReading } from "./record.ts";

export interface Head extends RecordReading {
  /** At least as new as the record. */
  readonly state: TableState;
  readonly folder: TableFolder;
  /** What `version-hint.text` said just before the record was read, or 0. */
  readonly hinted: number;
}

/** A table's key space is new after a drop and after a restore, so no two tables ever write to one folder. */
function folderPath({ metadata, current }: TableState): string {
  return `default/${metadata.name}-${current.space}`;
}

async function readHint(folder: TableFolder): Promise<number> {
  const text = new TextDecoder().decode(await folder.readIfThere(VERSION_HINT) ?? undefined);
  return /^\d{1,15}$/.test(text) ? Number(text) : 0;
}

export function readTableJson(folder: TableFolder, name: string): Promise<TableJson> {
  return folder.decode(name, (bytes) => JSON.parse(new TextDecoder().decode(bytes)));
}

export class Site {
  readonly context: Context;

  constructor(readonly actor: TableActor, readonly objects: ObjectStore, readonly pause: Pause) {
    this.context = actor.context;
  }

  folder(path: string): TableFolder {
    return new TableFolder(this.objects, path);
  }

  async head(): Promise<Head> {
    for (let known = await this.actor.state();;) {
      const folder = this.folder(folderPath(known));
      const hinted = await readHint(folder);
      const reading = await readRecord(known);
      const state = await this.actor.refresh();
      if (state.current.space === known.current.space) return { ...reading, state, folder, hinted };
      known = state;
    }
  }

  /** The files of the snapshot whose manifest list is `list`. */
  async contents(folder: TableFolder, list: string): Promise<Contents> {
    const { cache } = this.context;
    const known = cache.use(cache.named<Contents>(folder.url));
    const contents = await Contents.load(folder, list, known);
    if (contents !== known) this.remember(folder, contents);
    return contents;
  }

  /**
   * The record's snapshot or, for a record out of a backup, whose snapshot may have expired, the folder's newest. Either
   * has the rows that were trimmed when the record was current. It asks the store, whatever is cached.
   */
  async findContents(record: LakeRecord): Promise<Contents> {
    const folder = this.folder(record.folder);
    const hinted = await readHint(folder);
    if (hinted <= record.version || await folder.has(record.list)) return await Contents.load(folder, record.list);
    const { snapshots } = await readTableJson(folder, hintedMetadata(hinted));
    return await Contents.load(folder, nameInUrl(snapshots.at(-1)!["manifest-list"]));
  }

  remember(folder: TableFolder, contents: Contents): void {
    this.context.cache.hold(contents, contents.memoryBytes, folder.url);
  }

  /** Writes the metadata file that `record` names, if it is new, and makes `record` the table's unless it lost a race. */
  async commit({ state, check, folder }: Head, record: LakeRecord, json?: TableJson): Promise<boolean> {
    if (json) await folder.write(record.metadata, new TextEncoder().encode(JSON.stringify(json)));
    if (!await commitRecord(this.actor, state, check, record)) return false;
    if (json) await this.publish(state, folder, record);
    return true;
  }

  /**
   * Points readers that come by path at a committed version. Java's look past the hint for a higher number, so a
   * numbered file is written only once its version is committed.
   */
  async publish(state: TableState, folder: TableFolder, committed: LakeRecord): Promise<void> {
    for (let record = committed;;) {
      await folder.write(hintedMetadata(record.version), await folder.read(record.metadata));
      await folder.write(VERSION_HINT, new TextEncoder().encode(String(record.version)));
      // A faster instance may have published a later version in between, and we have then set the hint back.
      const { record: newest } = await readRecord(state);
      if (!newest || newest.version <= record.version) return;
      record = newest;
    }
  }
}
