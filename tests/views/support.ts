// A small table of orders, and a view of it.
import { range } from "../engine/world.ts";

export const ORDERS = { columns: { id: "int32", g: "string?", n: "int64" }, primaryKey: ["id"] };
export const QUERY = { groupBy: ["g"], select: { rows: "count()", total: "sum(n)", most: "max(n)" } };
export const TINY = { viewBatchChanges: 7, viewPieceValues: 4, viewNodeValues: 4 };

export const orders = (count, groups = 3) => range(count).map((id) => ({ id, g: `g${id % groups}`, n: id }));
export const fresh = (view) => Array.fromAsync(view.scan({ fresh: true }));
