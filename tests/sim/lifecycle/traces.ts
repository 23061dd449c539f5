// Looks for what is left of erased rows. Each row's tag is a marker, and so is each user's name.
import type { Database } from "../../../actors/api/types.ts";
import { backup } from "../../../actors/backup/backup.ts";
import { concat } from "../../../storage/codec/concat.ts";
import type { Row } from "../../model/rules.ts";
import { show } from "../../model/shapes.ts";
import { assert } from "../../support/assert.ts";
import {
  markersInBackup,
  markersInCacheFile,
  markersInKv,
  markersInLake,
  type Sightings,
} from "../../support/markers.ts";
import type { Instance } from "../instance.ts";
import type { ChangeAudit } from "./change_audit.ts";
import { lastRowOf, type Life } from "./history.ts";
import type { Ledger, Removal } from "./ledger.ts";
import type { Views } from "./views.ts";

const markersOf = ({ tag, user, a, b }: Row): string[] => [tag, user, a, b].filter((cell) => typeof cell === "string");
const markersOfLife = ({ versions }: Life): string[] => versions.flatMap(({ after }) => markersOf(after!));

function checkNone(found: Sightings, place: string): void {
  assert.ok(found.size === 0, `${place} has a trace of an erased row: ${show([...found])}`);
}

/** The Database's own method would wait in real time for its module. */
export async function backupOf({ engine }: Database): Promise<Uint8Array> {
  const { signal } = new AbortController();
  return concat(await Array.fromAsync(backup(engine.router, engine.lake, (step) => step(), signal)));
}

export class Traces {
  constructor(private readonly ledger: Ledger, private readonly changes: ChangeAudit, private readonly views: Views) {}

  /** Whether the erasure must take every version of the row. */
  #takes(erasure: Removal, life: Life): boolean {
    const { ledger } = this;
    const { span, where } = erasure;
    if (!ledger.matches(where, lastRowOf(life))) return false;
    const wasWritten = span.outcome === "done" && life.versions.at(-1)!.tick < span.start;
    if (ledger.isArchived(life) && life.end!.tick < span.end && !this.views.areReachedBy(where)) return false;
    if (!ledger.isKeyed) return wasWritten;
    if (!life.end) return false;
    const causes = life.end.op === "delete" && !life.end.expired ? this.changes.causesOf(life.end) : [];
    return (wasWritten && life.end.tick < span.end) || (causes.length === 1 && causes[0] === erasure);
  }

  /** Those that only rows which the erasures take have ever had. */
  markersOf(erasures: readonly Removal[]): string[] {
    const { history, writes } = this.ledger;
    const areAll = erasures.length === this.ledger.erasures.length;
    const isTaken = (life: Life): boolean =>
      erasures.some((erasure) => this.#takes(erasure, life)) || (areAll && this.ledger.wasFoundErased(life));
    const taken = new Set(history.lives.filter(isTaken).flatMap(markersOfLife));
    const others = [
      ...history.lives.filter((life) => !isTaken(life)).flatMap(markersOfLife),
      ...writes.flatMap(({ rows }) => rows).filter(({ tag }) => !taken.has(tag)).flatMap(markersOf),
      // An erasure's record has its condition.
      ...this.ledger.erasures.filter((erasure) => !erasures.includes(erasure)).flatMap(({ where }) => markersOf(where)),
    ];
    return [...taken.difference(new Set(others))];
  }

  /** The search must find a row that is there, or it would prove nothing. */
  async checkFinds(row: Row): Promise<void> {
    const { cluster } = this.ledger;
    const { lake } = this.ledger.definition;
    const found = [
      ...markersInKv(cluster.data.all(), [row.tag]),
      ...await markersInLake(cluster.lake, lake ? [row.tag] : []),
    ];
    assert.ok(found.length > 0, `the search misses ${row.tag}, which is there`);
  }

  /** The erasures have ended. */
  async check(erasures: readonly Removal[], when: string): Promise<void> {
    const { cluster } = this.ledger;
    const markers = this.markersOf(erasures);
    if (markers.length === 0) return;
    const [entries, files] = [cluster.data.all(), new Map(cluster.lake)];
    checkNone(markersInKv(entries, markers), "KV");
    checkNone(await markersInLake(files, markers), "the lake");
    cluster.count(`erase: no trace is left ${when}`);
    if (files.size > 0) cluster.count("erase: no trace is left in a lake");
  }

  /** The instance has seen that the erasures have ended. */
  checkCache(erasures: readonly Removal[], { cacheFile }: Instance): void {
    if (!cacheFile) return;
    checkNone(markersInCacheFile(cacheFile.bytes, this.markersOf(erasures)), "a cache's file");
    this.ledger.cluster.count("erase: no trace is left in a cache's file");
  }

  async checkBackup(erasures: readonly Removal[], bytes: Uint8Array): Promise<void> {
    checkNone(await markersInBackup(bytes, this.markersOf(erasures)), "a backup");
  }
}
