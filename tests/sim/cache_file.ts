// An instance's cache file, on a disk that fails writes, and gives back too little or other bytes than it was given.
import type { CacheFile } from "../../storage/runs/disk_cache.ts";
import { MemoryFile } from "../support/memory_file.ts";
import type { Random } from "./random.ts";

export interface Disk {
  /** How large the file may grow. */
  readonly bytes: number;
  /** The chance of each fault, for one read. A failed write halves the cache, so those are fewer. */
  readonly faultChance: number;
}

export class FaultyFile implements CacheFile {
  readonly #file = new MemoryFile();

  constructor(
    private readonly disk: Disk,
    private readonly random: Random,
    private readonly count: (what: string) => void,
  ) {}

  /** A file that is closed is deleted. */
  get bytes(): Uint8Array {
    return this.#file.closed ? new Uint8Array() : this.#file.bytes;
  }

  read(into: Uint8Array, at: number): void {
    const { random, disk: { faultChance } } = this;
    if (this.#meets("short cache read", faultChance)) {
      this.#file.read(into.subarray(0, into.length >> 1), at);
      throw new Error("the file ends too soon");
    }
    this.#file.read(into, at);
    if (this.#meets("flipped cache read", faultChance)) into[random.int(0, into.length - 1)] ^= 1 << random.int(0, 7);
    else this.count("cache read: ok");
  }

  write(bytes: Uint8Array, at: number): void {
    const fails = this.#meets("failed cache write", this.disk.faultChance / 10);
    this.#file.write(fails ? bytes.subarray(0, bytes.length >> 1) : bytes, at);
    if (fails) throw new Error("no space left on device");
  }

  close(): void {
    this.#file.close();
  }

  #meets(fault: string, chance: number): boolean {
    const strikes = this.random.chance(chance);
    if (strikes) this.count(`fault: ${fault}`);
    return strikes;
  }
}
