// Keeps sorted runs in a table's folder instead of KV. A run is a stream of frames, cut into files of one size, and an
// extent counts bytes of that stream.
import { concat } from "../codec/concat.ts";
import { frame, unframe } from "../codec/frame.ts";
import type { Extent } from "../kv/blobs.ts";
import { KIB, MIB } from "../limits.ts";
import type { RunRef } from "../runs/run_index.ts";
import type { Namer } from "./names.ts";
import { inParallel, type TableFolder } from "./object_store.ts";

const PART_BYTES = 4 * MIB;
/** Extents this close are fetched by one request. */
const GAP_BYTES_MAX = 32 * KIB;

export function runFileNames({ id, chunks }: RunRef): string[] {
  return Array.from({ length: Math.ceil(chunks / PART_BYTES) }, (_, part) => `${id}.${part}`);
}

/** Takes one run from `writeRun`. */
export class RunFileSink {
  readonly #id: string;
  #frames: Uint8Array[] = [];
  #bytes = 0;
  #parts = 0;

  constructor(private readonly folder: TableFolder, namer: Namer) {
    this.#id = namer.indexRun();
  }

  newBlobId(): string {
    return this.#id;
  }

  add(_run: string, first: number, bytes: Uint8Array): Extent {
    const framed = frame(bytes);
    this.#frames.push(framed);
    this.#bytes += framed.length;
    return { first, count: framed.length };
  }

  get full(): boolean {
    return this.#bytes >= PART_BYTES;
  }

  spill(): Promise<void> {
    return this.store(false);
  }

  /** Writes the files that are full, and with `last` the one that is not. */
  async store(last: boolean): Promise<void> {
    let unwritten = concat(this.#frames);
    for (; unwritten.length >= (last ? 1 : PART_BYTES); unwritten = unwritten.subarray(PART_BYTES)) {
      await this.folder.write(`${this.#id}.${this.#parts++}`, unwritten.subarray(0, PART_BYTES));
    }
    this.#frames = [unwritten.slice()];
    this.#bytes = unwritten.length;
  }
}

interface Request {
  readonly run: string;
  readonly start: number;
  end: number;
  /** Indexes of the extents that it serves. */
  readonly served: number[];
}

/** Gives extents to a `RunReader`. */
export class RunFileSource {
  constructor(private readonly folder: TableFolder) {}

  async readExtents(wanted: readonly (readonly [run: string, extent: Extent])[]): Promise<Uint8Array[]> {
    const requests: Request[] = [];
    for (const [run, indexes] of Map.groupBy(wanted.keys(), (index) => wanted[index][0])) {
      let request: Request | undefined;
      for (const index of indexes.sort((a, b) => wanted[a][1].first - wanted[b][1].first)) {
        const { first, count } = wanted[index][1];
        if (!request || first - request.end > GAP_BYTES_MAX || first - request.start > PART_BYTES) {
          request = { run, start: first, end: first, served: [] };
          requests.push(request);
        }
        request.end = Math.max(request.end, first + count);
        request.served.push(index);
      }
    }
    const payloads = new Array<Uint8Array>(wanted.length);
    await inParallel(requests, async (request) => {
      const bytes = await this.#read(request);
      for (const index of request.served) {
        const { first, count } = wanted[index][1];
        const framed = bytes.slice(first - request.start, first - request.start + count);
        payloads[index] = this.folder.decoding(
          `${request.run}.${Math.floor(first / PART_BYTES)}`,
          () => unframe(framed),
        );
      }
    });
    return payloads;
  }

  async #read({ run, start, end }: Request): Promise<Uint8Array> {
    const pieces: Uint8Array[] = [];
    for (let part = Math.floor(start / PART_BYTES); part * PART_BYTES < end; part++) {
      const range = {
        start: Math.max(0, start - part * PART_BYTES),
        end: Math.min(PART_BYTES, end - part * PART_BYTES),
      };
      pieces.push(await this.folder.read(`${run}.${part}`, range));
    }
    return concat(pieces);
  }
}
