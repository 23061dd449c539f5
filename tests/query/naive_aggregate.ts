// What an aggregate should give, worked out the slow way from rows of cells. It shares no code with the engine: times
// go through Temporal, and sums through bigints and decimal text.

const isFloat = (type) => type.kind.startsWith("float");

export function naiveCompare(a, b) {
  if (a === null || b === null) return Number(b === null) - Number(a === null);
  if (typeof a === "string") {
    const [left, right] = [a, b].map((text) => [...text].map((letter) => letter.codePointAt(0)));
    const at = left.findIndex((code, index) => code !== right[index]);
    return at < 0 ? left.length - right.length : left[at] - (right[at] ?? -1);
  }
  if (Number.isNaN(a) || Number.isNaN(b)) return Number(Number.isNaN(a)) - Number(Number.isNaN(b));
  return a < b ? -1 : a > b ? 1 : 0;
}

function cellOf(integer) {
  return Number.isSafeInteger(Number(integer)) ? Number(integer) : integer;
}

/** The value times 2^1074. */
function scaledUp(value) {
  let doublings = 0;
  while (!Number.isInteger(value)) [value, doublings] = [value * 2, doublings + 1];
  return BigInt(value) * 2n ** BigInt(1074 - doublings);
}

/** The double nearest to the exact sum over `divisor`. Reading decimal text rounds correctly. */
function floatSum(values, divisor = 1) {
  const others = values.filter((value) => !Number.isFinite(value));
  if (others.length > 0) return others.reduce((a, b) => a + b);
  const scaled = values.reduce((sum, value) => sum + scaledUp(value), 0n);
  const sum = Number(`${scaled * 5n ** 1074n / BigInt(divisor)}e-1074`);
  if (!Number.isFinite(sum)) throw new RangeError("overflow");
  return sum;
}

function integerSum(values, type) {
  const sum = values.reduce((total, value) => total + BigInt(value), 0n);
  const fits = type.kind === "decimal" ? String(sum).replace("-", "").length <= 38 : BigInt.asIntN(64, sum) === sum;
  if (!fits) throw new RangeError("overflow");
  return cellOf(sum);
}

/** A result that may be off by a share of itself. */
export class Near {
  constructor(readonly value, readonly share) {}

  matches(actual) {
    const { value, share } = this;
    if (!Number.isFinite(value)) return Object.is(actual, value);
    return typeof actual === "number" && Math.abs(actual - value) <= Math.abs(value) * share;
  }
}

/** `cells` are the group's in one column. `percent` is a quantile's. It throws a RangeError if a sum overflows. */
export function naiveSelect(name, cells, type, percent) {
  const values = cells.filter((cell) => cell !== null).map((cell) => cell === 0 ? 0 : cell).sort(naiveCompare);
  if (name === "count") return values.length;
  if (name === "countDistinct") return new Set(values.map(String)).size;
  if (values.length === 0) return null;
  if (name === "min") return values[0];
  if (name === "max") return values.at(-1);
  if (name === "sum") return isFloat(type) ? floatSum(values) : integerSum(values, type);
  const numberOf = (cell) => type.kind === "decimal" ? Number(`${cell}e-${type.scale}`) : Number(cell);
  if (name === "quantile") {
    return new Near(numberOf(values[Math.max(1, Math.ceil(percent * values.length / 100)) - 1]), 0.01);
  }
  if (isFloat(type)) return new Near(floatSum(values, values.length), 1e-15);
  return new Near(numberOf(values.reduce((total, value) => total + BigInt(value), 0n)) / values.length, 1e-15);
}

const EPOCH = new Temporal.PlainDate(1970, 1, 1);

/** The group of a timestamp in microseconds. */
export function naiveCalendar(unit, micros, timeZone) {
  const zoned = Temporal.Instant.fromEpochNanoseconds(BigInt(micros) * 1000n).toZonedDateTimeISO(timeZone);
  const date = zoned.toPlainDate();
  if (unit === "day") return EPOCH.until(date).days;
  if (unit === "week") return EPOCH.until(date).days - (date.dayOfWeek - 1);
  if (unit === "month" || unit === "year") return date.toString().slice(0, unit === "month" ? 7 : 4);
  const start = zoned.toPlainDateTime().round({ smallestUnit: unit, roundingMode: "floor" }).toZonedDateTime("UTC");
  return cellOf((start.epochNanoseconds - BigInt(zoned.offsetNanoseconds)) / 1000n);
}

/** The rows by their cells at `indexes`, in the order of those. */
export function naiveGroups(rows, indexes) {
  if (indexes.length === 0) return [{ key: [], rows }];
  const keyOf = (row) => indexes.map((index) => row[index] === 0 ? 0 : row[index]);
  const groups = Map.groupBy(rows, (row) => JSON.stringify(keyOf(row).map((cell) => cell === null || String(cell))));
  return [...groups.values()].map((rows) => ({ key: keyOf(rows[0]), rows })).sort((a, b) =>
    a.key.map((cell, index) => naiveCompare(cell, b.key[index])).find((order) => order !== 0) ?? 0
  );
}
