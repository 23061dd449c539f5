// Joins the lake to the engine. It is loaded only when a table has a lake.
import { expired } from "../../storage/errors.ts";
import type { Host } from "../../storage/host.ts";
import { hintedMetadata } from "../../storage/lake/names.ts";
import { MissingFromLake, type ObjectStore } from "../../storage/lake/object_store.ts";
import { openStore } from "../../storage/lake/open_store.ts";
import { Pacer } from "../../storage/pacer.ts";
import type { Budget } from "../budget.ts";
import type { Erasure } from "../metadata/erasures.ts";
import { readPartitions } from "../metadata/partitions.ts";
import type { ColdRequest, ColdRows } from "../read/scan.ts";
import type { OpenTable } from "../router/router.ts";
import { countCold } from "./cold_counts.ts";
import { readCold } from "./cold_reads.ts";
import { eraseRows, forgetBefore } from "./erasure.ts";
import type { Lake, TrimmedLog } from "./port.ts";
import { publishedVersion } from "./progress.ts";
import { readRecord } from "./record.ts";
import { readTableJson, Site } from "./site.ts";
import { ChangeSource, GivesWay } from "./source.ts";
import { tierTable } from "./tiering.ts";

async function unlessGivenWay<T>(work: Promise<T>, otherwise: T): Promise<T> {
  try {
    return await work;
  } catch (error) {
    if (error instanceof GivesWay) return otherwise;
    throw error;
  }
}

export class IcebergLake implements Lake {
  readonly #objects: ObjectStore;
  readonly #pacer: Pacer;

  /** It does no I/O. */
  constructor(location: string | ObjectStore, host: Host) {
    this.#objects = typeof location === "string" ? openStore(location, host) : location;
    this.#pacer = new Pacer(host);
  }

  tier(table: OpenTable, budget: Budget): Promise<boolean> {
    return unlessGivenWay(tierTable(this.#site(table), new ChangeSource(table, budget)), false);
  }

  erase(table: OpenTable, erasure: Erasure, budget: Budget): Promise<number | undefined> {
    return unlessGivenWay(eraseRows(this.#site(table), new ChangeSource(table, budget), erasure), undefined);
  }

  forgetBefore(table: OpenTable, version: number, budget: Budget): Promise<boolean> {
    return unlessGivenWay(forgetBefore(this.#site(table), new ChangeSource(table, budget), version), false);
  }

  async *coldRows(table: OpenTable, request: ColdRequest): AsyncGenerator<ColdRows> {
    const state = await table.actor.state();
    if (yield* readCold(this.#site(table), state, request)) return;
    if (request.heldFor === "dependent") return;
    const [partition] = await readPartitions(state, [request.partition]);
    if (partition?.live?.id !== request.shard.generation) {
      throw expired("a partition was dropped while the scan read it", "Start the scan again.");
    }
  }

  async countCold(table: OpenTable, logs: readonly TrimmedLog[]): Promise<number[]> {
    return await countCold(this.#site(table), await table.actor.state(), logs);
  }

  async metadata(table: OpenTable): Promise<{ location: string; json: unknown } | undefined> {
    const state = await table.actor.refresh();
    for (let missing: string | undefined;;) {
      const { record } = await readRecord(state);
      if (!record || !state.metadata.lake) return undefined;
      try {
        const json = await readTableJson(this.#site(table).folder(record.folder), record.metadata);
        const shown = publishedVersion(record)?.metadataLocation;
        const isNumbered = shown?.endsWith(hintedMetadata(record.version));
        return { location: isNumbered ? shown! : record.metadataLocation, json };
      } catch (error) {
        // It may have been replaced and swept just now.
        if (!(error instanceof MissingFromLake) || missing === record.metadata) throw error;
        missing = record.metadata;
      }
    }
  }

  #site(table: OpenTable): Site {
    return new Site(table.actor, this.#objects, () => this.#pacer.pause());
  }
}
