// A seeded property: whatever is done to a file, reading it gives rows or one of our own refusals.
import { FreshetError } from "../../storage/errors.ts";
import type { Format } from "../../storage/formats/source_types.ts";
import type { Column } from "../../storage/schema/types.ts";
import { assert } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { bind, readBody } from "./support.ts";

const HUGE_VARINT = [0xff, 0xff, 0xff, 0xff, 0x07];

export async function survivesDamage(file: Uint8Array, format: Format, columns: Column[], numRuns: number, seed = 1) {
  const last = file.length - 1;
  // Metadata lies at the ends.
  const place = fc.noBias(fc.oneof(
    fc.nat(last),
    fc.nat(Math.min(last, 1500)),
    fc.nat(Math.min(last, 1500)).map((back) => last - back),
  ));
  const patch = fc.oneof(
    fc.array(fc.nat(255), { minLength: 1, maxLength: 2 }),
    fc.constantFrom([0, 0, 0, 0], [0xff, 0xff, 0xff, 0x7f], [0xff, 0xff, 0xff, 0xff], HUGE_VARINT, [0x22], [0x0a]),
  );
  const edits = fc.array(fc.tuple(place, patch), { minLength: 1, maxLength: 3 });
  let refused = 0;
  const property = fc.asyncProperty(
    edits,
    fc.oneof({ arbitrary: fc.constant(last), weight: 9 }, place),
    async (list, end) => {
      const bytes = Uint8Array.from(file);
      for (const [at, values] of list) bytes.set(values.slice(0, bytes.length - at), at);
      try {
        bind(columns, await readBody(bytes.subarray(0, end + 1), format, columns));
      } catch (error) {
        if (!(error instanceof FreshetError)) throw error;
        assert(["invalid", "too_large", "unsupported_format"].includes(error.code), error.message);
        refused++;
      }
    },
  );
  await fc.assert(property, { seed, numRuns });
  assert(refused > 0, "no damage was noticed");
}
