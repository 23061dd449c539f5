// Calls with an idempotency key. Each is repeated at once, and perhaps again after the rows and buckets have changed.
import { assert } from "../support/assert.ts";
import type { ModelTable } from "./model_table.ts";
import type { Choose } from "./shapes.ts";

function withoutRows({ returned: _, results, ...answer }): unknown {
  return { ...answer, results: results?.map(withoutRows) };
}

/** Rows that have been erased or widened since are not returned as they were. */
export function checkRepeat(answer, first, isRewritten: boolean): void {
  assert.deepEqual(...isRewritten ? [answer, first].map(withoutRows) : [answer, first]);
}

export class Repeats {
  readonly #calls: { isValid(): boolean; repeat(): Promise<void> }[] = [];

  /** `repeat` sends the call again, and checks that it is told what the first was. */
  add(tables: readonly ModelTable[], repeat: (isRewritten: boolean) => Promise<void>): Promise<void> {
    const versionNow = () => tables.map(({ columnChanges }) => columnChanges).join();
    const rewritesNow = () => tables.map(({ rewrites }) => rewrites).join();
    const [version, rewrites] = [versionNow(), rewritesNow()];
    // Its rows and its answer are spelt in the columns of its time.
    this.#calls.push({ isValid: () => versionNow() === version, repeat: () => repeat(rewritesNow() !== rewrites) });
    return repeat(false);
  }

  async repeatOne(choose: Choose): Promise<void> {
    const valid = this.#calls.filter(({ isValid }) => isValid());
    if (valid.length > 0) await choose(valid).repeat();
  }
}
