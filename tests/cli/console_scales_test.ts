// The arithmetic of the console's charts, which needs no browser.
import { RateMeter, rateText } from "../../http/console/page/rate.js";
import { clockText, numberTicks, timeTicks } from "../../http/console/page/scales.js";
import { assert } from "../support/assert.ts";

const HOUR = 3_600_000;
const labels = (ticks: { label: string }[]) => ticks.map(({ label }) => label);

Deno.test("a number axis has a few ticks that differ, at any magnitude", () => {
  assert.deepEqual(labels(numberTicks(-3, 12, 5, { covers: true })), ["-5", "0", "5", "10", "15"]);
  assert.deepEqual(labels(numberTicks(0, 2, 5, { stepMin: 1 })), ["0", "1", "2"]);
  const ranges = [[0, 0.3], [0, 5e-324], [0, 12_500], [1e6, 1e6 + 9], [-1.7e308, 1.7e308], [0, 2 ** 63], [-1e-9, 0]];
  for (const [low, high] of ranges) {
    const texts = labels(numberTicks(low, high, 6, { covers: true }));
    assert.ok(texts.length >= 2 && texts.length <= 9 && new Set(texts).size === texts.length, texts.join(" "));
  }
});

Deno.test("a time axis follows the zone's clock, and the calendar from year 1 to 9999", () => {
  const ticks = (from: string, to: string, zone: string, stepMin: number) =>
    timeTicks(Date.parse(from), Date.parse(to), 6, zone, stepMin);
  const spring = ticks("2024-03-30T23:00Z", "2024-03-31T02:00Z", "Europe/Zurich", HOUR);
  assert.deepEqual(labels(spring), ["03-31 00:00", "01:00", "03:00", "04:00"]);
  assert.deepEqual(spring.map(({ at }) => (at - spring[0].at) / HOUR), [0, 1, 2, 3]);
  assert.deepEqual(labels(ticks("2023-12", "2024-02", "UTC", 720 * HOUR)), ["2023-12", "2024-01", "2024-02"]);
  assert.deepEqual(labels(ticks("0001", "9999", "UTC", 0)), ["2000", "4000", "6000", "8000"]);
  const repeated = ["2024-10-27T00:00Z", "2024-10-27T01:00Z"].map((at) => clockText(Date.parse(at), "Europe/Zurich"));
  assert.deepEqual(repeated, ["2024-10-27 02:00 +02:00", "2024-10-27 02:00 +01:00"]);
});

Deno.test("the rate keeps a burst for a minute, and survives a dropped or rescaled partition", () => {
  const meter = new RateMeter();
  const total = (key: string, changes: number, buckets = 1) => ({ key, changes, buckets: Array(buckets) });
  meter.add([total("a", 500), total("b", 900), total("c", 7)], 0);
  meter.add([total("a", 501), total("c", 4000, 2), total("d", 1)], 1000);
  meter.add([total("a", 501)], 50_000);
  assert.equal(rateText(meter.average!.rate), "0.04");
  meter.add([total("a", 501)], 62_000);
  assert.equal(meter.average!.rate, 0);
});
