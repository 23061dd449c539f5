// One version of a table: its `current` record, the metadata that it names, and the codecs that follow from that.
import { RowDecoder, RowEncoder } from "../../storage/codec/rows.ts";
import { KeyCodec } from "../../storage/codec/sort_keys.ts";
import type { BlobRef, Blobs } from "../../storage/kv/blobs.ts";
import type { Check, Put } from "../../storage/kv/commit.ts";
import { keys, type TableKeys } from "../../storage/kv/keys.ts";
import { decodeRecord, encodeRecord } from "../../storage/kv/records.ts";
import type { KvEntry } from "../../storage/kv/store.ts";
import { Indexer, keyPart } from "../../storage/runs/index_keys.ts";
import { rowMaker } from "../../storage/schema/rows.ts";
import type { Column } from "../../storage/schema/types.ts";
import type { TableMetadata } from "../../storage/table/table_metadata.ts";
import { checkFeatures, featuresOf, gated, ungated } from "./features.ts";

/** A layout change under way. */
export type Intent =
  /** Writers wait. It is aborted if the record stops changing. */
  | { readonly id: string; readonly steps?: undefined }
  /** It has happened. Whoever meets it applies its remaining steps before doing anything else. */
  | { readonly id: string; readonly steps: readonly BlobRef[]; readonly done: number };

/** Every append checks this record, and every read reads it. */
export interface Current {
  /** What cursors and rollups know the table by. A restore keeps it. */
  readonly id: string;
  /** The table's key space. A restore makes a new one. */
  readonly space: string;
  /** Raised by a restore, since another database's versionstamps are unrelated. */
  readonly era: number;
  readonly metadata: BlobRef;
  /** Raised by each layout change. */
  readonly layout: number;
  readonly intent?: Intent;
  /** What a reader must understand. `currentPut` works it out from the metadata. */
  readonly features?: readonly string[];
}

/** The only way to write a `current` record, so that nothing can forget the gate. `metadata` is what it names. */
export function currentPut(current: Current, metadata: TableMetadata): Put {
  const features = featuresOf(metadata);
  const frame = encodeRecord({ ...current, features });
  return [keys.table(metadata.name), features ? gated(frame) : frame];
}

/** Undefined if there is no such table. It does not check the gate, so take nothing from it but the key space. */
export function decodeCurrent({ value }: KvEntry): Current | undefined {
  if (value === null) return undefined;
  return decodeRecord(ungated(value));
}

/** The record in a reading of its key, unless the gate refuses it. */
export function currentOf(entry: KvEntry): Current | undefined {
  const current = decodeCurrent(entry);
  checkFeatures("use", entry.key.at(-1) as string, current?.features);
  return current;
}

export class TableCodecs {
  readonly encoder: RowEncoder;
  /** Reads whole rows. */
  readonly decoder: RowDecoder;
  /** Gives what `decoder` read the form that TypeScript callers get. */
  readonly makeRow: ReturnType<typeof rowMaker>;
  readonly primaryKey: KeyCodec;
  readonly bucketKey: KeyCodec;
  /** Whether a row's primary key is also the bytes that pick its bucket. */
  readonly hashesPrimaryKey: boolean;
  /** Undefined until the table has had an index. */
  readonly indexer: Indexer | undefined;

  constructor(readonly metadata: TableMetadata) {
    const { columns, primaryKey, bucketKey } = metadata;
    this.encoder = new RowEncoder(metadata.schema);
    this.decoder = this.decoderOf(columns);
    this.makeRow = rowMaker(columns);
    this.primaryKey = new KeyCodec(primaryKey.map((index) => keyPart(metadata, columns[index])));
    this.bucketKey = new KeyCodec(bucketKey.map((index) => keyPart(metadata, columns[index])));
    this.hashesPrimaryKey = metadata.keyed && primaryKey.join() === bucketKey.join();
    this.indexer = metadata.indexVersion > 0 ? new Indexer(metadata) : undefined;
  }

  decoderOf(columns: readonly Column[]): RowDecoder {
    return new RowDecoder(columns, (id) => this.metadata.schemaById(id));
  }
}

export class TableState {
  readonly metadata: TableMetadata;
  readonly keys: TableKeys;
  /** Whether it is a primary-key table. */
  readonly keyed: boolean;

  /** `check` holds for as long as this is the table's state. */
  constructor(readonly check: Check, readonly current: Current, readonly codecs: TableCodecs, readonly blobs: Blobs) {
    this.metadata = codecs.metadata;
    this.keys = blobs.keys;
    this.keyed = this.metadata.keyed;
  }

  /** Whether a read planned on one holds on the other. A seal does not matter to reads. */
  hasSameLayoutAs(other: TableState): boolean {
    return this === other || (this.codecs === other.codecs && this.current.layout === other.current.layout);
  }

  /** The mutation that changes the record, but not the metadata that it names. */
  with(change: Partial<Pick<Current, "layout" | "intent">>): Put {
    return currentPut({ ...this.current, ...change }, this.metadata);
  }
}
