// The settings that `alter` and `rescale` change. A table remembers their former values, so that it knows a definition
// that was right once from one that never was.
import type { ResolvedDefinition } from "../schema/definition_types.ts";
import type { MetadataData } from "./metadata_data.ts";
import { fingerprint, toDefinition } from "./to_definition.ts";

export const SETTINGS = ["buckets", "postpone", "partitionBy", "updateBefore", "retention", "lake", "ttl"] as const;
export type Setting = typeof SETTINGS[number];

/** Of each setting, besides the one that the table was created with. */
const FORMER_VALUES_MAX = 16;

/** A fingerprint's fields, each of which is the same JSON for two values that mean the same. */
export type CanonicalFields = Readonly<Partial<Record<keyof ResolvedDefinition, unknown>>>;

export function canonicalFields(definition: ResolvedDefinition): CanonicalFields {
  return JSON.parse(fingerprint(definition));
}

function textOf(fields: CanonicalFields, setting: Setting): string {
  return JSON.stringify(fields[setting]) ?? "";
}

/** `after`, remembering those values of `before` that it does not have. */
export function withFormerSettings(before: MetadataData, after: MetadataData): MetadataData {
  const [created, old, fresh] = [JSON.parse(before.created), ...[before, after].map(fieldsOf)];
  const formerSettings = { ...after.formerSettings };
  for (const setting of SETTINGS) {
    const text = textOf(old, setting);
    if (text === textOf(fresh, setting) || text === textOf(created, setting)) continue;
    const others = formerSettings[setting]?.filter((other) => other !== text) ?? [];
    formerSettings[setting] = [...others, text].slice(-FORMER_VALUES_MAX);
  }
  return Object.keys(formerSettings).length > 0 ? { ...after, formerSettings } : after;
}

function fieldsOf(data: MetadataData): CanonicalFields {
  return canonicalFields(toDefinition(data));
}

/** Whether the table has ever had the value that `wanted` gives the setting. */
export function hasHad(data: MetadataData, setting: Setting, wanted: CanonicalFields): boolean {
  const known = [JSON.parse(data.created), fieldsOf(data)].map((fields) => textOf(fields, setting));
  return [...known, ...data.formerSettings?.[setting] ?? []].includes(textOf(wanted, setting));
}
