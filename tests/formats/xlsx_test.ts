// A workbook's XML in its rarer spellings, damaged, and past its limits.
import { readSource } from "../../storage/formats/read.ts";
import { builtInFormat, numberText, parseFormat } from "../../storage/formats/xlsx/numbers.ts";
import { assert, failure } from "../support/assert.ts";
import { workbookParts, zipOf } from "./archives.ts";
import { columnsOf, sourceRows } from "./support.ts";

const SHEET = "xl/worksheets/sheet1.xml";
const RELATIONS = "xl/_rels/workbook.xml.rels";
const TEXTS = columnsOf({ a: "string?", b: "string?" });

/** A workbook with these rows of XML and shared strings. Style 1 is a date's. */
function partsOf(rows: string, strings = "") {
  const parts = workbookParts({ One: [[[1, 14]]] });
  return {
    ...parts,
    [SHEET]: `<worksheet><sheetData>${rows}</sheetData></worksheet>`,
    [RELATIONS]: String(parts[RELATIONS]).replace(
      "</",
      '<Relationship Type="/sharedStrings" Target="/xl/Words.xml"/></',
    ),
    "xl/words.xml": `<sst>${strings}</sst>`,
  };
}

const row = (...cells: string[]) => `<row>${cells.join("")}</row>`;
const shared = (index) => `<c t="s"><v>${index}</v></c>`;
const ONE = "<c><v>1</v></c>";
const valuesIn = async (parts) => (await sourceRows(zipOf(parts), TEXTS, { header: false })).map(Object.values);

/** The message with which a workbook is refused before its first chunk. */
async function refusal(code, parts, zipOptions?): Promise<string> {
  return (await failure(code, () => readSource(zipOf(parts, zipOptions), TEXTS, { header: false }).next())).message;
}

Deno.test("a sheet's text is read however its XML spells it, with or without prefixes", async () => {
  const strings = "<si/><si><t>00501</t></si>" +
    '<si><r><rPr><b/></rPr><t xml:space="preserve">東 </t></r>\n<r><t>京</t></r><rPh><t>トウ</t></rPh></si>' +
    "<si><t>a_x000D_\r\nb _x005F_x000D_ &#128512;&amp;<![CDATA[<c>]]></t></si>";
  const parts = partsOf(
    row(shared(1), shared(2)) + row(shared(3), shared(0)) +
      row('<c t="inlineStr"><v>x</v><is><r><t>x</t></r><r><t>_x0009_y</t></r></is></c>', '<c t="b"><v>1</v></c>') +
      row('<c t="str"><f>A1</f><v>00501</v></c>', '<c t="d" s="1"><v>2024-03-04T00:00:00</v></c>'),
    strings,
  );
  const expected = [["00501", "東 京"], ["a\r\nb _x000D_ 😀&<c>", null], ["x\ty", "true"], ["00501", "2024-03-04"]];
  assert.deepEqual(await valuesIn(parts), expected);
  const prefixed = Object.entries(parts).map(([path, xml]) => [path, xml.replace(/(?<!\[)<(\/?)(?=\w)/g, "<$1x:")]);
  assert.deepEqual(await valuesIn(Object.fromEntries(prefixed)), expected);
});

Deno.test("a sheet's columns are those that have values, and its lines are its rows", async () => {
  const parts = partsOf(
    '<row r="3"><c r="A3" s="1"/><c r="AA3"><v>1</v></c></row><row r="4"><c r="XFD4" s="1"/></row>' +
      '<row r="900"><c r="Z900"><v>2.5</v></c></row>',
  );
  assert.deepEqual(await valuesIn(parts), [[null, "1"], ["2.5", null]]);
  const read = () => sourceRows(zipOf(parts), columnsOf({ a: "int32?", b: "int32?" }), { header: false });
  assert.equal((await failure("invalid", read)).details.line, 900);
  assert.deepEqual(await valuesIn(partsOf("")), []);
});

Deno.test("a number's format says whether it is a day, a time or a code", () => {
  const codesByText = {
    "1.5": ["General", "0.00E+00", '#,##0 "days"', "[Red]0\\ \\h", "_s0*d", "[$USD] 0", '0 "[h]"', "00000", "@"],
    "1900-01-01 12:00:00": ["yyyy-mm-dd", "mmm", "[$-x-sysdate]dddd", "m/d/yy h:mm AM/PM", 'yyyy"年"m"月"'],
    "36:00:00": ["[h]:mm", "[mm]:ss"],
  };
  for (const [text, codes] of Object.entries(codesByText)) {
    for (const code of codes) assert.equal(numberText(1.5, parseFormat(code), false, "."), text, code);
  }
  assert.deepEqual(["d/m/yy", "h:mm AM/PM", "mm:ss.0", "000"].map(parseFormat), ["date", "time", "time", 3]);
  assert.deepEqual([0, 14, 22, 37, 49].map(builtInFormat), ["number", "date", "date and time", "number", "number"]);
});

Deno.test("a damaged workbook gives an error and no rows", async () => {
  const parts = partsOf(row(shared(0), ONE) + row(ONE, ONE), "<si><t>a</t></si>");
  for (const path of [SHEET, RELATIONS, "xl/words.xml", "xl/styles.xml", "xl/workbook.xml"]) {
    for (const end of [0, parts[path].length >> 1, parts[path].lastIndexOf("<")]) {
      assert.match(await refusal("invalid", { ...parts, [path]: parts[path].slice(0, end) }), /damaged/);
    }
  }
  const { "xl/words.xml": _, ...withoutStrings } = parts;
  assert.match(await refusal("invalid", withoutStrings), /missing/);
  const faults = [
    row(shared(0)),
    row("<c><v>one</v></c>"),
    row('<c r="B1"/><c r="A1"/>'),
    row('<c r="XFE1"/>'),
    '<row r="2"/><row r="2"/>',
    '<row r="1048577"/>',
    row('<c t="str"><v>&secret;</v></c>'),
    "<a>".repeat(40) + "</a>".repeat(40),
  ];
  for (const rows of faults) assert.match(await refusal("invalid", partsOf(rows)), /damaged/, rows);
});

Deno.test("a workbook past a limit is refused", async () => {
  assert.match(await refusal("too_large", partsOf(""), { size: 2 ** 30 }), /MiB of XML.*Save it as CSV/);
  assert.match(await refusal("too_large", partsOf(" ".repeat(2 ** 21))), /text of over 1 MiB/);
  assert.match(
    await refusal("too_large", partsOf(row(ONE, '<c r="XFD1"><v>1</v></c>') + row(ONE).repeat(4000))),
    /stray/,
  );
  const sheets = Object.fromEntries(Array.from({ length: 1001 }, (_, at) => [`S${at}`, []]));
  assert.match(await refusal("too_large", workbookParts(sheets), { method: 0 }), /1000 sheets/);
});
