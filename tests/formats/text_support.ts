// A text file read as the command reads it: with its columns inferred, unless they are given.
import { inferColumns } from "../../storage/formats/infer.ts";
import { Remarks } from "../../storage/formats/remarks.ts";
import type { InferOptions } from "../../storage/formats/infer_types.ts";
import { bytesOf, columnsOf, sourceRows } from "./support.ts";

/** `remarked` has the option of each remark. */
export async function imported(file: string | Uint8Array, given: InferOptions = {}, declared?: Record<string, string>) {
  const gathered = new Remarks();
  const options = { ...given, onRemark: gathered.add };
  const types = declared ?? await inferColumns(bytesOf(file), options);
  const rows = await sourceRows(bytesOf(file), columnsOf(types), options);
  const { remarks = [] } = gathered.field;
  return { types, rows, remarks, remarked: remarks.map(({ option }) => option) };
}
