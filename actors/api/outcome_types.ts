// What a write's options add to its result.
import type { Choose } from "./refusal_types.ts";

/**
 * The fields that a result has if its call had options of type `Options`. A field is optional if that type leaves open
 * whether it was asked for.
 *
 * @internal
 */
export type OutcomeOf<Options, Row> =
  & FieldsIf<Asks<Options, "if" | "returning">, {
    /** The indexes of the rows that made no change. */
    unchanged: number[];
  }>
  & FieldsIf<Asks<Options, "returning">, {
    /** For each row sent, its key's stored row just after its turn, or null. */
    returned: (Row | null)[];
  }>;

/**
 * While `Asked` is unresolved this is `unknown`, so a method that gives a plain `WriteResult` implements `Table`.
 *
 * @internal
 */
export type FieldsIf<Asked, Fields> = Choose<
  Asked,
  Fields,
  Choose<boolean extends Asked ? true : false, Partial<Fields>, unknown>
>;

/**
 * Whether the options ask for any of `Names`: true, false, or `boolean` if they may.
 *
 * @internal
 */
export type Asks<Options, Names extends string> = Options extends unknown
  ? true extends { [N in Names]: Options extends Record<N, object | true> ? true : false }[Names] ? true
  : [Options[Names & keyof Options]] extends [false | undefined] ? false
  : boolean
  : never;
