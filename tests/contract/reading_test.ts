// The options that say how a file is read, and the remarks that name them.
import { assert, contract, equal, failure, rowsOf } from "./harness.ts";

const utf8 = (text) => new TextEncoder().encode(text);
const notes = (db, name) =>
  db.createTable({ name, columns: { id: "int32", note: "string?", at: "timestamp?" }, primaryKey: ["id"] });
const MARCH = "2024-03-04T10:00:00.000000Z";

contract("import and load take each reading option", async (db) => {
  const files = [
    [{ nulls: ["NA", "a,b"], separator: ";" }, 'id;note;at\n1;a,b;NA\n2;"NA";NA\n', [[null, null], ["NA", null]]],
    [{ header: ["note", "id"] }, "id,1\nb,2\n", [["id", null], ["b", null]]],
    [{ header: false }, `1,a,${MARCH}\n2,b,\n`, [["a", MARCH], ["b", null]]],
    [{ skipLines: 2 }, 'id,note\n"\nid,note\n1,a\n', [["a", null]]],
    [{ quote: false }, 'id\tnote\n1\t"a\n2\tb"\n', [['"a', null], ['b"', null]]],
    [{ quote: false, escape: "\\", nulls: ["\\N"] }, "id\tnote\n1\ta\\tb\n2\t\\N\n", [["a\tb", null], [null, null]]],
    [{ rowsAt: "a.b", rename: { "x.y": "note" } }, '{"a": {"b": [{"id": 1, "x": {"y": "z"}}]}}', [["z", null]]],
    [{ epoch: "seconds" }, '{"id": 1, "at": 1709546400}\n', [[null, MARCH]]],
    [{ epoch: "ns" }, "id,at\n1,1709546400000000000\n", [[null, MARCH]]],
  ];
  for (const [index, [options, text, expected]] of files.entries()) {
    for (const call of ["import", "load"]) {
      const table = await notes(db, `${call}${index}`);
      const { remarks } = await table[call](utf8(text), options);
      const rows = (await rowsOf(table)).map(({ note, at }) => [note, at]);
      equal({ call, options, rows, remarks }, { call, options, rows: expected, remarks: undefined });
    }
  }
});

contract("a result has remarks only if something was assumed, and the option ends them", async (db) => {
  const table = await notes(db, "notes");
  const file = Uint8Array.from("id,note\n1,Malm\xf6\n2,K\xf6ln\n", (letter) => letter.charCodeAt(0));
  for (const call of ["import", "load"]) {
    const { remarks } = await table[call](file);
    equal(remarks.map(({ option }) => option), ["encoding"]);
    assert.match(remarks[0].message, /1252/);
    assert.ok(!("remarks" in await table[call](file, { encoding: "windows-1252" })));
    assert.ok(!("remarks" in await table[call](utf8("id,note\n1,Malmö\n"))));
  }
});

contract("a reading option of the wrong kind is refused by name", async (db) => {
  const table = await notes(db, "notes");
  const wrong = { nulls: "NA", header: "id", skipLines: -1, quote: '"', escape: "^", rowsAt: 1, epoch: "s", sheet: 0 };
  for (const [option, value] of Object.entries(wrong)) {
    const { message } = await failure("invalid", () => table.import(utf8("id\n1\n"), { [option]: value }));
    assert.ok(message.includes(`the ${option} option`), message);
  }
  equal(await rowsOf(table), []);
});

contract("a folder is one source, whose bad rows are told by file and line", async (db, world) => {
  const folder = await world.folder();
  for (const [note, text] of [["a", "id\n1\nx\n"], ["b%2Fc", "id\n3\n"]]) {
    await Deno.mkdir(`${folder}/note=${note}`);
    await Deno.writeTextFile(`${folder}/note=${note}/part.csv`, text);
  }
  const table = await notes(db, "notes");
  const { details } = await failure("invalid", () => table.load(folder));
  equal([details.file, details.line, await rowsOf(table)], [`${folder}/note=a/part.csv`, 3, []]);

  const rejected = [];
  await table.import(folder, { onReject: ({ file, line }) => void rejected.push([file, line]) });
  equal(rejected, [[`${folder}/note=a/part.csv`, 3]]);
  equal((await rowsOf(table)).map(({ id, note }) => [id, note]), [[1, "a"], [3, "b/c"]]);
});
