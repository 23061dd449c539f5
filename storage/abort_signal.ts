// Checks a caller's `signal`, for the embedded engine and the HTTP client alike.
import { invalid } from "./errors.ts";

/** Gives undefined for none. */
export function checkedSignal(signal: unknown): AbortSignal | undefined {
  if (!signal) return undefined;
  if (signal instanceof AbortSignal) return signal;
  throw invalid("Cannot use that signal. Give an AbortSignal, such as controller.signal.");
}
