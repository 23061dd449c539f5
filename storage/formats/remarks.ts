// Gathers the remarks that readers make on a source, for the result of the call that read it.
import type { Remark } from "./source_types.ts";

/** A wide file may have the same fault in every column. */
const REMARKS_MAX = 100;

export class Remarks {
  readonly #byText = new Map<string, Remark>();

  /** One that was made before, if only of another file, is dropped. */
  readonly add = (remark: Remark): void => {
    const text = JSON.stringify([remark.option, remark.column, remark.message]);
    if (this.#byText.size < REMARKS_MAX && !this.#byText.has(text)) this.#byText.set(text, remark);
  };

  /** To spread into a result, which has no `remarks` if there are none. */
  get field(): { remarks?: Remark[] } {
    return this.#byText.size === 0 ? {} : { remarks: [...this.#byText.values()] };
  }
}
