// Says where a primary key's row lies in the lake, so that an update costs one lookup and one position delete, whatever
// the table's size. It is sorted runs beside the data files, and so is the same for every instance.
import type { ByteString } from "../byte_string.ts";
import { ByteReader } from "../codec/bytes.ts";
import { EVERY_KEY } from "../codec/sort_keys.ts";
import { KIB } from "../limits.ts";
import type { Pairs } from "../runs/block.ts";
import { Cache } from "../runs/cache.ts";
import { filterPairs, mergeSorted, type PairSource, runsToMerge } from "../runs/merge.ts";
import type { RunRef } from "../runs/run_index.ts";
import { RunReader } from "../runs/run_reader.ts";
import { writeRun } from "../runs/run_writer.ts";
import { type Namer, versionOf } from "./names.ts";
import { inParallel, type TableFolder } from "./object_store.ts";
import type { Pause } from "./row_groups.ts";
import { runFileNames, RunFileSink, RunFileSource } from "./run_files.ts";

const BLOCK_BYTES = 4 * KIB;
const READ_AHEAD_BYTES = 256 * KIB;
/** Keys that are looked up or written between pauses. A lookup holds a block for each. */
const SLICE_KEYS = 4096;

interface RowLocation {
  /** The data file's number. */
  readonly file: number;
  readonly position: number;
}

/** The value of a key whose row is deleted. */
export const NOWHERE: ByteString = "";

function count(value: number): ByteString {
  return value < 128
    ? String.fromCharCode(value)
    : String.fromCharCode((value % 128) | 128) + count(Math.floor(value / 128));
}

export function encodePlace(file: number, position: number): ByteString {
  return count(file) + count(position);
}

function decodePlace(value: ByteString): RowLocation {
  const reader = new ByteReader(value);
  return { file: reader.count(), position: reader.count() };
}

export class KeyIndex {
  readonly #reader: RunReader;

  /** `runs` is newest first, and is replaced as runs are added and merged. */
  constructor(
    public runs: readonly RunRef[],
    private readonly io: { folder: TableFolder; namer: Namer; cache: Cache; pause: Pause },
  ) {
    this.#reader = new RunReader(new RunFileSource(io.folder), io.cache);
  }

  /** The last place of each of the sorted `keys` that has one. Its file may have been dropped since. */
  async find(keys: readonly ByteString[]): Promise<RowLocation[]> {
    const values = new Array<ByteString | undefined>(keys.length);
    for (let start = 0; start < keys.length && this.runs.length > 0; start += SLICE_KEYS) {
      const wanted = Array.from({ length: Math.min(SLICE_KEYS, keys.length - start) }, (_, index) => start + index);
      await this.#reader.lookup(this.runs, keys, wanted, values);
      await this.io.pause();
    }
    return values.flatMap((value) => value ? [decodePlace(value)] : []);
  }

  async add({ keys, values }: Pairs): Promise<void> {
    const slices: Pairs[] = [];
    for (let start = 0; start < keys.length; start += SLICE_KEYS) {
      slices.push({ keys: keys.slice(start, start + SLICE_KEYS), values: values.slice(start, start + SLICE_KEYS) });
    }
    this.runs = [...await this.#write(slices), ...this.runs];
  }

  /**
   * Merges the runs that are due, by the rule of `runsToMerge`. Places in files that are not `live` are dropped. That
   * uncovers no older place: a file goes when its partition does, or when each of its keys has a newer value.
   */
  async merge(thorough: boolean, live: (file: number) => boolean): Promise<void> {
    for (let chosen = runsToMerge(this.runs, thorough); chosen.length > 0; chosen = runsToMerge(this.runs, thorough)) {
      await this.#mergeRuns(chosen, live);
    }
  }

  /** Leaves one run, with the keys of live rows and no others. */
  async mergeAll(live: (file: number) => boolean): Promise<void> {
    if (this.runs.length > 0) await this.#mergeRuns(this.runs, live);
  }

  async #mergeRuns(chosen: readonly RunRef[], live: (file: number) => boolean): Promise<void> {
    const holdsOldest = chosen.at(-1) === this.runs.at(-1);
    const keep = (value: ByteString): boolean => value === NOWHERE ? !holdsOldest : live(new ByteReader(value).count());
    const merged = mergeSorted(chosen.map((run) => this.#reader.scan(run, EVERY_KEY, READ_AHEAD_BYTES)));
    const written = await this.#write(filterPairs(merged, keep));
    this.runs = this.runs.toSpliced(this.runs.indexOf(chosen[0]), chosen.length, ...written);
    for (const run of chosen) this.#reader.forget(run);
    // No commit names the runs that this attempt wrote, so they need not wait for the sweeper.
    const unpublished = chosen.filter(({ id }) => versionOf(id) === this.io.namer.version);
    await inParallel(unpublished.flatMap(runFileNames), (name) => this.io.folder.delete(name));
  }

  async #write(source: PairSource): Promise<RunRef[]> {
    const { folder, namer, pause } = this.io;
    async function* paced(): AsyncGenerator<Pairs> {
      for await (const pairs of source) {
        yield pairs;
        await pause();
      }
    }
    const sink = new RunFileSink(folder, namer);
    // Few of the new blocks will be looked up, so none takes room in the shared cache.
    const run = await writeRun(sink, paced(), { blockBytes: BLOCK_BYTES, cache: new Cache(0) });
    await sink.store(true);
    return run ? [run] : [];
  }
}
