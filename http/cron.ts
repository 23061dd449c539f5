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

/** `*`, a number or a range, with or without a step. */
function isValidPart(part: string, { least, most, names = [] }: CronField): boolean {
  const numbered = part.toUpperCase().replace(/(?<=^|-)[A-Z]{3}\b/g, (name) => String(least + names.indexOf(name)));
  const match = /^(?:\*|(\d+)(?:-(\d+))?)(?:\/(\d+))?$/.exec(numbered);
  if (!match) return false;
  const [first, last, step] = [Number(match[1] ?? least), Number(match[2] ?? most), Number(match[3] ?? 1)];
  return least <= first && first <= last && last <= most && step >= 1 && step <= most - least;
}

/** The schedule as `Deno.cron` takes it. */
export function parseCron(schedule: string): string {
  const refusal = (why: string): UsageError =>
    new UsageError(
      `Cannot run upkeep on the schedule ${JSON.stringify(schedule)}: ${why}. Give one such as "*/10 * * * *".`,
    );
  const fields = schedule.trim().split(/\s+/);
  if (fields.length !== FIELDS.length) throw refusal(`it needs ${FIELDS.length} fields, and has ${fields.length}`);
  FIELDS.forEach((field, at) => {
    if (fields[at].split(",").every((part) => isValidPart(part, field))) return;
    const allowed = `*, numbers from ${field.least} to ${field.most}, ranges, lists and steps`;
    throw refusal(`its ${field.name} is ${JSON.stringify(fields[at])}, and takes ${allowed}`);
  });
  return fields.join(" ");
}
