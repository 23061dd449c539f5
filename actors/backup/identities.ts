// Gives a restored table the name and the id that it has here, wherever its stored keys mention one.
//
// A table that keeps its name keeps its id, so that cursors go on in it. A renamed one may live beside its original, so
// it gets a new id, and neither takes the other's cursors, page tokens or bulk plans for its own. Row tokens and lake
// folders go by the key space, which is new after every restore.
import type { Put } from "../../storage/kv/commit.ts";
import { type Key, TableKeys } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { MetadataData, SourceLink } from "../../storage/table/metadata_data.ts";
import { TableMetadata } from "../../storage/table/table_metadata.ts";
import type { ConsumerRecord } from "../feed/consumers.ts";
import { encodeCursor, parseCursor } from "../feed/cursor.ts";
import { decodeGroup, encodeGroup } from "../feed/groups/record.ts";
import type { LakeProgress } from "../lake/progress.ts";
import { FEEDER_JOB } from "../metadata/job_records.ts";
import type { FeederRecord } from "../views/progress.ts";
import { lacksSource } from "./selection.ts";

export interface TableIdentity {
  readonly id: string;
  readonly name: string;
}

/** What a definition's fingerprint says of tables' names. */
interface FingerprintNames {
  name: string;
  view?: { from: string };
  rollup?: { from: string };
}

const ANY_TABLE = new TableKeys("");

/** Whether a key without its key space starts as `prefix` does in any table. */
export function isUnder(relative: Key, prefix: (keys: TableKeys) => Key): boolean {
  return prefix(ANY_TABLE).slice(ANY_TABLE.root.length).every((part, at) => part === relative[at]);
}

export class Identities {
  /** Has each table that is restored, by its id in the backup. */
  constructor(private readonly byOldId: ReadonlyMap<string, TableIdentity>) {}

  /** It loses the views and rollups that are not restored with it, so that it neither feeds nor waits for them. */
  metadata(oldId: string, { data, source: oldLink }: TableMetadata): TableMetadata {
    const { name } = this.byOldId.get(oldId)!;
    const source = oldLink && this.byOldId.get(oldLink.sourceId);
    if (oldLink && !source) throw lacksSource(data.name, data.view ? "view" : "rollup", oldLink.sourceName);
    const linked = <T extends SourceLink>(link: T): T => ({ ...link, sourceId: source!.id, sourceName: source!.name });
    const renamed: MetadataData = {
      ...data,
      name,
      created: renamedFingerprint(data.created, name, source?.name),
      rollup: data.rollup && linked(data.rollup),
      ...(data.view && { view: linked(data.view) }),
      dependents: data.dependents.flatMap((dependent) => {
        const identity = this.byOldId.get(dependent.id);
        return identity ? [{ ...dependent, ...identity }] : [];
      }),
    };
    return TableMetadata.fromJSON(renamed);
  }

  /** A table's key and value, with any cursors in it made those of the restored tables. */
  put(put: Put): Put {
    const [key, value] = put;
    if (isUnder(key, (keys) => keys.all("consumer"))) {
      const consumer = decodeRecord<ConsumerRecord>(value);
      return [key, encodeRecord(this.#withCursor(consumer))];
    }
    if (isUnder(key, (keys) => keys.all("group"))) {
      const group = decodeGroup(value);
      return [key, encodeGroup({ ...group, slots: group.slots.map((slot) => this.#withCursor(slot)) })];
    }
    if (isUnder(key, (keys) => keys.named("job", FEEDER_JOB))) {
      const feeder = decodeRecord<FeederRecord>(value);
      const to = feeder.to && this.#cursor(feeder.to);
      return [key, encodeRecord({ ...feeder, from: this.#cursor(feeder.from), to })];
    }
    if (isUnder(key, (keys) => keys.single("lake"))) {
      const lake = decodeRecord<LakeProgress>(value);
      const published = lake.published && this.#withCursor(lake.published);
      return [key, encodeRecord({ ...this.#withCursor(lake), published })];
    }
    return put;
  }

  #withCursor<T extends { readonly cursor: string }>(record: T): T {
    return { ...record, cursor: this.#cursor(record.cursor) };
  }

  #cursor(text: string): string {
    const cursor = parseCursor(text);
    const table = cursor && this.byOldId.get(cursor.table)?.id;
    return table === undefined || table === cursor!.table ? text : encodeCursor({ ...cursor!, table });
  }
}

/** So that the definition which made the table, with the new names in it, still matches. */
function renamedFingerprint(created: string, name: string, sourceName: string | undefined): string {
  const definition: FingerprintNames = JSON.parse(created);
  definition.name = name;
  const link = definition.view ?? definition.rollup;
  if (link) link.from = sourceName!;
  return JSON.stringify(definition);
}
