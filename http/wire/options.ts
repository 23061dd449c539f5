// Checks an options bag. A misspelt option would otherwise be dropped without a word, and it might be the token.
import { invalid } from "../../storage/errors.ts";

/** For each option, the least number that it may be, or null if it is no number. */
export type OptionRules<T> = Readonly<Record<keyof T, number | null>>;

export function checkOptions<T extends object>(action: string, options: T, rules: OptionRules<T>): void {
  const names = Object.keys(rules).join(", ");
  if (typeof options !== "object" || options === null) {
    throw invalid(`Cannot ${action}: the options must be an object. It may have ${names}.`);
  }
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(rules, name)) {
      throw invalid(`Cannot ${action} with the option ${JSON.stringify(name)}. The options are ${names}.`);
    }
    const least = rules[name as keyof T];
    if (least === null || value === undefined || (typeof value === "number" && value >= least)) continue;
    throw invalid(`Cannot ${action} with ${name} ${String(value)}: use a number from ${least}.`);
  }
}
