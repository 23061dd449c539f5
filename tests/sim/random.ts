// Seeded randomness: the sfc32 generator.

export class Random {
  #a = 0x9e3779b9;
  #b = 0x243f6a88;
  #c: number;
  #count = 1;

  constructor(seed: number) {
    this.#c = seed | 0;
    for (let round = 0; round < 16; round++) this.next();
  }

  /** From 0 up to, but not including, 1. */
  next(): number {
    const result = (this.#a + this.#b + this.#count++) | 0;
    this.#a = this.#b ^ (this.#b >>> 9);
    this.#b = (this.#c + (this.#c << 3)) | 0;
    this.#c = (((this.#c << 21) | (this.#c >>> 11)) + result) | 0;
    return (result >>> 0) / 2 ** 32;
  }

  /** Both ends included. */
  int(min: number, max: number): number {
    return min + Math.floor(this.next() * (max - min + 1));
  }

  chance(probability: number): boolean {
    return this.next() < probability;
  }

  readonly choose = <T>(options: readonly T[]): T => options[this.int(0, options.length - 1)];

  /** Each order of magnitude between the two is as likely as another. */
  spread(min: number, max: number): number {
    return min * (max / min) ** this.next();
  }

  fork(): Random {
    return new Random(this.next() * 2 ** 32);
  }
}
