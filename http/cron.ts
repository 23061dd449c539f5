// Checks the schedule of the edge's upkeep. Deno's own refusal says only that a schedule is invalid.
import { UsageError } from "./flags.ts";

export const CRON_DEFAULT = "* * * * *";

interface CronField {
  readonly name: string;
  readonly least: number;
  readonly most: number;
  /** Stand for the numbers from `least` on. */
  readonly names?: readonly string[];
}

const FIELDS: readonly CronField[] = [
  { name: "minute", least: 0, most: 59 },
  { name: "hour", least: 0, most: 23 },
  { name: "day of the month", least: 1, most: 31 },
  { name: "month", least: 1, most: 12, names: "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split(" ") },
  { name: "day of the week", least: 1, most: 7, names: "SUN MON TUE WED THU FRI SAT".split(" ") },
];

/** In a leap year. */
const DAYS_IN_MONTH = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

/** What `*`, a number or a range stands for, with or without a step. It is empty if the part is not valid. */
function numbersIn(part: string, { least, most, names = [] }: CronField): number[] {
  const numbered = part.toUpperCase().replace(/(?<=^|-)[A-Z]{3}\b/g, (name) => String(least + names.indexOf(name)));
  const match = /^(?:\*|(\d\d?)(?:-(\d\d?))?)(?:\/(\d\d?))?$/.exec(numbered);
  if (!match) return [];
  const [, firstText, lastText, stepText] = match;
  const first = Number(firstText ?? least);
  const isSingle = firstText !== undefined && stepText === undefined;
  const last = Number(lastText ?? (isSingle ? first : most));
  const step = Number(stepText ?? 1);
  if (first < least || last > most || step < 1 || step > most - least) return [];
  const numbers: number[] = [];
  for (let number = first; number <= last; number += step) numbers.push(number);
  return numbers;
}

/** The schedule as `Deno.cron` takes it. */
export function parseCron(schedule: string): string {
  const refusal = (why: string): UsageError =>
    new UsageError(
      `Cannot run upkeep on the schedule ${JSON.stringify(schedule)}: ${why}. Give one such as "*/10 * * * *".`,
    );
  const fields = schedule.trim().split(/\s+/);
  if (fields.length !== FIELDS.length) throw refusal(`it needs ${FIELDS.length} fields, and has ${fields.length}`);
  const [, , days, months] = FIELDS.map((field, at) => {
    const parts = fields[at].split(",").map((part) => numbersIn(part, field));
    if (parts.every((numbers) => numbers.length > 0)) return parts.flat();
    const allowed = `*, numbers from ${field.least} to ${field.most}, ranges, lists and steps`;
    throw refusal(`its ${field.name} is ${JSON.stringify(fields[at])}, and takes ${allowed}`);
  });
  // Deno panics on a schedule that never comes. A day of the week, if one is given, comes whatever the date.
  const hasDate = months.some((month) => Math.min(...days) <= DAYS_IN_MONTH[month - 1]);
  if (!hasDate && fields.at(-1) === "*") throw refusal("none of its months has such a day");
  return fields.join(" ");
}
