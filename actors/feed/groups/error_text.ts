// What a dead letter says of the error that a handler threw. It uses nothing of Deno.
import { show } from "../../../storage/schema/untrusted.ts";

const CHARS_MAX = 4000;
const CAUSES_MAX = 5;

function textOf(thrown: unknown): string {
  if (thrown instanceof Error) return `${thrown.name}: ${thrown.message}`;
  if (typeof thrown === "string") return thrown;
  try {
    return JSON.stringify(thrown) ?? show(thrown);
  } catch {
    return show(thrown);
  }
}

export function errorText(thrown: unknown): string {
  const chain = [thrown];
  for (let last = thrown; last instanceof Error && last.cause !== undefined && chain.length <= CAUSES_MAX;) {
    last = last.cause;
    chain.push(last);
  }
  return chain.map(textOf).join("\nCaused by: ").slice(0, CHARS_MAX).toWellFormed();
}
