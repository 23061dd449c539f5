// Prints the columns, rows and remarks of each source that is named, as one line of JSON.
import { inferColumns } from "../../storage/formats/infer.ts";
import { columnsOf, sourceRows } from "../formats/support.ts";

for (const argument of Deno.args) {
  const [path, sheet] = argument.split("#");
  const remarks: string[] = [];
  const types = await inferColumns(path, { sheet });
  const options = { sheet, onRemark: ({ message }) => remarks.push(message) };
  console.log(JSON.stringify({ types, rows: await sourceRows(path, columnsOf(types), options), remarks }));
}
