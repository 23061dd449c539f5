// Gathers the remarks that readers make on a source, for the result of the call that read it.
import type { Remark } from "./source_types.ts";

/** A wide file may have the same fault in every column. */
const REMARKS_MAX = 100;

export class Remarks {
  readonly #bySubject = new Map<string, Remark>();

  /** One that was made before, if only of another file or another value of its column, is dropped. */
  readonly add = (remark: Remark): void => {
    const subject = JSON.stringify([remark.option, remark.column ?? remark.message]);
    if (this.#bySubject.size < REMARKS_MAX && !this.#bySubject.has(subject)) this.#bySubject.set(subject, remark);
  };

  /** To spread into a result, which has no `remarks` if there are none. */
  get field(): { remarks?: Remark[] } {
    return this.#bySubject.size === 0 ? {} : { remarks: [...this.#bySubject.values()] };
  }
}
