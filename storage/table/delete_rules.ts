// What deletes and `-U` rows do, and how that is stored. Release 0.1 does not know `updateBefore`, and would let a `-U`
// row delete. So it is shown `deletes: "reject"`, and refuses such a row if it runs beside this code.
import type { MetadataData } from "./metadata_data.ts";

export interface DeleteRules {
  readonly deletes: MetadataData["deletes"];
  readonly updateBefore: "delete" | "ignore";
}

type StoredRules = Pick<MetadataData, "deletes" | "ignoringUpdateBefore">;

export function deleteRulesOf({ deletes, ignoringUpdateBefore }: StoredRules): DeleteRules {
  if (ignoringUpdateBefore === undefined) return { deletes, updateBefore: "delete" };
  return { deletes: ignoringUpdateBefore.deletes, updateBefore: "ignore" };
}

export function storedDeleteRules({ deletes, updateBefore }: DeleteRules): StoredRules {
  if (updateBefore === "delete") return { deletes };
  return { deletes: deletes === "ignore" ? "ignore" : "reject", ignoringUpdateBefore: { deletes } };
}
