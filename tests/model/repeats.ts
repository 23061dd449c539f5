// Calls with an idempotency key. Each is repeated at once, and perhaps again after the rows and buckets have changed.
import type { ModelTable } from "./model_table.ts";
import type { Choose } from "./shapes.ts";

export class Repeats {
  readonly #calls: { isValid(): boolean; repeat(): Promise<void> }[] = [];

  /** `repeat` sends the call again, and checks that it is told what the first was. */
  add(tables: readonly ModelTable[], repeat: () => Promise<void>): Promise<void> {
    const versionNow = () => tables.map(({ columnChanges }) => columnChanges).join();
    const version = versionNow();
    // Its rows and its answer are spelt in the columns of its time.
    this.#calls.push({ isValid: () => versionNow() === version, repeat });
    return repeat();
  }

  async repeatOne(choose: Choose): Promise<void> {
    const valid = this.#calls.filter(({ isValid }) => isValid());
    if (valid.length > 0) await choose(valid).repeat();
  }
}
