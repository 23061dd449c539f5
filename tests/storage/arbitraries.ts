// Seeded properties, and the values and damage that they draw.
import { type Cell, type ColumnType, toInteger } from "../../storage/schema/types.ts";
import * as fc from "../support/fast_check.ts";

export function check<T>(arbitrary: fc.Arbitrary<T>, holds: (value: T) => unknown, numRuns = 200): Promise<void> {
  return fc.assert(fc.asyncProperty(arbitrary, async (value) => void await holds(value)), {
    seed: 1,
    numRuns,
    endOnFailure: true,
  });
}

/** The bytes that escapes, terminators and prefixes turn on. */
export const byteString = fc.string({ unit: fc.constantFrom("\0", "\x01", "\x02", "a", "\x80", "\xff"), maxLength: 6 });

/** Among them a byte order mark, and a pair that UTF-16 and UTF-8 order differently. */
const letter = fc.constantFrom("\0", "\x01", "\x02", "a", "b", "\x7f", "é", "\ufeff", "\uffff", "😀");
const text = fc.oneof(fc.string({ unit: letter, maxLength: 5 }), fc.string({ minLength: 60, maxLength: 140 }));

function integers(bound: bigint): fc.Arbitrary<Cell> {
  const edge = fc.tuple(fc.constantFrom(0n, 253n, 2n ** 31n, 2n ** 32n, 2n ** 53n), fc.bigInt(-2n, 2n), fc.boolean())
    .map(([base, step, negative]) => (negative ? -base : base) + step);
  return fc.oneof(edge, fc.bigInt(-bound, bound - 1n)).map(toInteger);
}

const CELLS: [ColumnType, fc.Arbitrary<Cell>][] = [
  [{ kind: "boolean" }, fc.boolean()],
  [{ kind: "int32" }, fc.integer()],
  [{ kind: "date" }, fc.integer({ min: -719_162, max: 2_932_896 })],
  [{ kind: "int64" }, integers(2n ** 63n)],
  [{ kind: "timestamp" }, integers(2n ** 55n)],
  [{ kind: "decimal", precision: 38, scale: 2 }, integers(10n ** 38n - 1n)],
  [{ kind: "float32" }, fc.float()],
  [{ kind: "float64" }, fc.double()],
  [{ kind: "string" }, text],
  [{ kind: "bytes" }, fc.oneof(byteString, byteString.map((bytes) => bytes.repeat(40)))],
];

/** Columns of any types, and rows for them. */
export function tables(columnsMax: number, rowsMax: number) {
  const column = fc.tuple(fc.constantFrom(...CELLS), fc.boolean());
  return fc.array(column, { minLength: 1, maxLength: columnsMax }).chain((drawn) => {
    const columns = drawn.map(([[type], nullable], index) => ({ id: index + 1, name: `c${index}`, type, nullable }));
    const row = fc.tuple(...drawn.map(([[, cell], nullable]) => nullable ? fc.option(cell) : cell));
    const rows = fc.array(row, { minLength: 1, maxLength: rowsMax, size: "max" }) as fc.Arbitrary<Cell[][]>;
    return rows.map((rows) => ({ columns, rows }));
  });
}

type Harm = (bytes: Uint8Array) => Uint8Array;

/** Each changes any bytes that are not empty. */
export const harms: fc.Arbitrary<Harm> = fc.tuple(fc.nat(4), fc.nat(), fc.integer({ min: 1, max: 255 })).map(
  ([how, place, byte]) => (bytes) => {
    const at = place % bytes.length;
    if (how === 0) return bytes.slice(0, at);
    if (how === 1) return Uint8Array.from([...bytes].toSpliced(at, 1));
    if (how === 2) return Uint8Array.from([...bytes].toSpliced(at, 0, ...new Array(1 + byte % 8).fill(255)));
    return Uint8Array.from(bytes).with(at, bytes[at] ^ byte);
  },
);
