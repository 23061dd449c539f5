// The command's pure parts: reading a command line, and laying out text.
import { Arguments, withFlags } from "../../http/cli/command.ts";
import { exportRows } from "../../http/cli/commands/export.ts";
import { get } from "../../http/cli/commands/get.ts";
import { importRows } from "../../http/cli/commands/import.ts";
import { orderOf, whereOf } from "../../http/cli/conditions.ts";
import { progressLine } from "../../http/cli/import/progress.ts";
import { aligned, fieldsText, shortText } from "../../http/cli/layout.ts";
import { defused, jsonText } from "../../http/cli/terminal.ts";
import { UsageError } from "../../http/flags.ts";
import { assert } from "../support/assert.ts";

Deno.test("a command line takes options anywhere, negative numbers and a lone dash", () => {
  const words = ["--key=a,b", "t", "--partition-by", "bucket(16, a),day(b)", "-", "--rename", "x=y=z", "--again"];
  const args = new Arguments(importRows, words);
  assert.deepEqual(args.operands, ["t", "-"]);
  assert.deepEqual(args.list("key"), ["a", "b"]);
  assert.deepEqual(args.list("partition-by"), ["bucket(16, a)", "day(b)"]);
  assert.deepEqual(args.pairs("rename"), { "x=y": "z" });
  assert.ok(args.has("again"));
  assert.deepEqual(new Arguments(get, ["t", "-5", "--", "--json"]).operands, ["t", "-5", "--json"]);
  const dashes = new Arguments(importRows, [
    "-1e-5",
    "--separator",
    "-",
    "--encoding",
    "-8-x",
    "-0001-01-01",
    "--json",
  ]);
  assert.deepEqual(dashes.operands, ["-1e-5", "-0001-01-01"]);
  assert.deepEqual([dashes.text("separator"), dashes.text("encoding"), dashes.has("json")], ["-", "-8-x", true]);
});

Deno.test("a wrong command line says what is wrong", () => {
  const cases: [string, RegExp][] = [
    ["t", /needs <file>/],
    ["t f --dryrun", /no option --dryrun\. Did you mean --dry-run\?/],
    ["t f --constructor", /no option --constructor\.$/],
    ["t f --rejects --json", /--rejects needs a value/],
    ["t f --rejects", /--rejects needs a value/],
    ["t f --rejects=", /--rejects needs a value/],
    ["t f -json", /no option -json\. Did you mean --json\?/],
    ["t f --again=no", /takes no value/],
  ];
  for (const [line, message] of cases) {
    assert.throws(
      () => new Arguments(importRows, line.split(" ")),
      (e) => e instanceof UsageError && message.test(e.message),
    );
  }
  assert.throws(() => new Arguments(exportRows, ["t", "f", "g"]), /does not expect "g"/);
});

Deno.test("--where is read by the column's type, and loses no digit", () => {
  const types = new Map([["n", "int32?"], ["ok", "boolean"], ["zip", "string"]]);
  const where = (...tests: string[]) =>
    whereOf(
      new Arguments(exportRows, ["t", ...tests.flatMap((test) => ["--where", test])]),
      (name) => types.get(name) ?? "",
    );
  assert.deepEqual(where("n>=5", "n != 7", "ok=TRUE", "zip=00501", '{"id": 9007199254740993, "n": {"lt": 9}}'), {
    n: { gte: 5, ne: 7, lt: 9 },
    ok: { eq: true },
    zip: { eq: "00501" },
    id: { eq: "9007199254740993" },
  });
  assert.deepEqual(where("zip=a=b<c"), { zip: { eq: "a=b<c" } });
  assert.deepEqual(where("zip==a", "zip<>b"), { zip: { eq: "a", ne: "b" } });
  assert.deepEqual(where("zip= =1+1"), { zip: { eq: "=1+1" } });
  assert.deepEqual(where("zip^=00", "a^ = ^=b"), { "zip": { prefix: "00" }, "a^": { eq: "^=b" } });
  assert.throws(() => where("zip=1", "zip=2"), /twice/);
  assert.throws(() => where("zip"), /Cannot read --where/);
});

Deno.test("--order-by takes a direction after a name, and JSON for odd names", () => {
  const words = ["t", "--order-by", "a, b:desc,c DESC,d:desc:asc,desc", "--order-by", '["e,f", ["g", "desc"]]'];
  assert.deepEqual(
    orderOf(new Arguments(exportRows, words)),
    ["a", ["b", "desc"], ["c", "desc"], ["d:desc", "asc"], "desc", "e,f", ["g", "desc"]],
  );
});

Deno.test("defused JSON has no control character, and means the same", () => {
  const text = "\x1b[2J\x9b31m\x7f\u202egnp.exe\r\n";
  assert.match(defused(jsonText(text)), /^[ -~]+$/);
  assert.equal(JSON.parse(defused(jsonText(text))), text);
  assert.equal(jsonText([1n, 2n ** 63n - 1n, NaN, new Uint8Array([255])]), '[1,"9223372036854775807","NaN","/w=="]');
});

Deno.test("cells line up whatever their script, and cannot pass for others", () => {
  assert.deepEqual(aligned([["東京", "1"], ["e\u0301", "22"], ["🌊", "3"]], [false, true]), [
    "東京   1",
    "e\u0301     22",
    "🌊     3",
  ]);
  assert.ok(shortText("🌊".repeat(100)).isWellFormed());
  assert.equal(fieldsText({ a: "x b=y", b: "null", c: null, d: "" }), 'a="x b=y" b="null" c=null d=""');
});

Deno.test("progress shows the rate and the time left, and fits its terminal", () => {
  const before = { at: 1000, rows: 100_000, rejected: 0, fraction: 0.2 };
  const now = { at: 3000, rows: 400_000, rejected: 2, fraction: 0.25 };
  const text = " 25%  400,000 rows  2 rejected  150,000 rows/s  30s left";
  assert.equal(progressLine(before, now, 100), `${"█".repeat(6)}${"░".repeat(18)} ${text}`);
  assert.equal(progressLine(before, now, 40), text.slice(0, 40));
  assert.equal(progressLine(before, { ...now, fraction: undefined, rejected: 0 }, 80), "400,000 rows  150,000 rows/s");
});

Deno.test("an option's name becomes its flag, but not in the user's own text", () => {
  const value = JSON.stringify('a " decimal=3 ignoreUnknown');
  assert.equal(withFlags(`Cannot read ${value}. Set decimal=comma`), `Cannot read ${value}. Set --decimal=comma`);
});
