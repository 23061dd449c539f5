// File names within a table's folder. None holds a user's text. Each starts with the version that it was written for,
// and no other commit can publish it, so the sweeper needs no clock to tell an orphan from work in progress.
import { type Host, randomId } from "../host.ts";
import type { Stamp } from "../kv/keys.ts";

export const FOLDERS = ["commits", "data", "index", "metadata"] as const;
export const VERSION_HINT = "metadata/version-hint.text";

/** Offsets of one log bucket, in order. With an `endOffset`, they lie before that and may have gaps. */
export interface LogOrigin {
  readonly shard: string;
  readonly firstOffset: number;
  readonly endOffset?: number;
}

/** A primary-key table's archived rows, which no key leads to. */
export interface ArchiveOrigin {
  /** From the same count as the numbers of the table's other files. */
  readonly archive: number;
  /** None of them was archived before this commit. */
  readonly since: Stamp;
}

/** Where a data file's rows come from. Having it in the name makes the manifests the only list of files. */
export type Origin =
  | LogOrigin
  | ArchiveOrigin
  /** A primary-key table's live rows. The key index knows the file by this number. */
  | { readonly number: number };

function originInName(origin: Origin): string {
  if ("number" in origin) return `key.${origin.number}`;
  if ("archive" in origin) return `archive.${origin.archive}.${origin.since}`;
  const { shard, firstOffset, endOffset } = origin;
  return `log.${shard}.${firstOffset}${endOffset === undefined ? "" : `.${endOffset}`}`;
}

/** Makes the names of one attempt at one version. */
export class Namer {
  readonly #stem: string;
  #count = 0;

  constructor(readonly version: number, host: Host) {
    this.#stem = `${String(version).padStart(8, "0")}-${randomId(host)}`;
  }

  data(origin: Origin): string {
    return this.#next("data", `.${originInName(origin)}.parquet`);
  }

  deletes(): string {
    return this.#next("data", ".deletes.parquet");
  }

  indexRun(): string {
    return this.#next("index", "");
  }

  manifest(): string {
    return this.#next("metadata", ".manifest.avro");
  }

  manifestList(): string {
    return this.#next("metadata", ".list.avro");
  }

  /** Not in `metadata/`: Trino refuses a table that has a second metadata file of one version there, or an odd name. */
  metadata(): string {
    return `commits/${this.#stem}.metadata.json`;
  }

  #next(folder: string, ending: string): string {
    return `${folder}/${this.#stem}-${this.#count++}${ending}`;
  }
}

/** The copy of a committed version's metadata that readers find through the hint. */
export function hintedMetadata(version: number): string {
  return `metadata/v${version}.metadata.json`;
}

/** Either copy of a version's metadata, or what a killed write left of one. */
export function isTableMetadata(name: string): boolean {
  return name.includes(".metadata.json");
}

/** Whether a commit's metadata file lies among the numbered ones, where release 0.1.0 wrote it. */
export function isMisplaced(metadata: string): boolean {
  return metadata.startsWith("metadata/");
}

/** Undefined for the hint, and for a file that is not ours. */
export function versionOf(name: string): number | undefined {
  const match = /^\w+\/(?:(\d{8,})-[\w-]{12}[-.]|v(\d+)\.metadata\.json)/.exec(name);
  return match ? Number(match[1] ?? match[2]) : undefined;
}

/** Undefined for a delete file. */
export function originOf(name: string): Origin | undefined {
  const [kind, ...parts] = name.split(".").slice(1, -1);
  if (kind === "key") return { number: Number(parts[0]) };
  if (kind === "archive") return { archive: Number(parts[0]), since: parts[1] };
  if (kind !== "log") return undefined;
  const [generation, bucket, first, end] = parts;
  const origin = { shard: `${generation}.${bucket}`, firstOffset: Number(first) };
  return end === undefined ? origin : { ...origin, endOffset: Number(end) };
}

/** The name in a URL, wherever the table's folder was when that was written. */
export function nameInUrl(url: string): string {
  return url.split("/").slice(-2).join("/");
}
