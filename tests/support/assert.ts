// The one place that names the assertion library.
import assert from "node:assert/strict";
import { FreshetError } from "../../storage/errors.ts";

export { assert };

/** Expects `action` to fail with that code, and returns the error. */
export async function failure(code: string, action: () => unknown): Promise<FreshetError> {
  try {
    await action();
  } catch (error) {
    if (!(error instanceof FreshetError)) throw error;
    assert.equal(error.code, code, `expected ${code}, got ${error.code}: ${error.message}`);
    return error;
  }
  assert.fail(`expected ${code}, but the call succeeded`);
}

/** Expects `action` to fail the assertion whose words match `pattern`. */
export async function bug(pattern: RegExp, action: () => unknown): Promise<void> {
  assert.match((await failure("internal", action)).message, pattern);
}
