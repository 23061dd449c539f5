// How the compiler refuses a call that must fail, while it lets through every call that might not.
//
// A plain conditional type will not do. In generic code it stays unresolved, nothing is assignable to it, and a user's
// `function create<D extends TableDefinition>(definition: D)` would stop compiling. An unresolved indexed access is
// judged by the constraint of its index instead, so `Choose` is built on one.
//
// These types are `@internal`: public signatures use them, and no entry point exports them.
import type { TableDefinition } from "../../storage/schema/definition_types.ts";

/**
 * `Then` if `Condition` is known to be true, and `Otherwise` if it is false, may be either, or depends on a type
 * parameter. In that last case the index is `"then" | string`, which is `string`.
 *
 * @internal
 */
export type Choose<Condition, Then, Otherwise> = (Record<string, Otherwise> & { then: Then })[
  [Condition] extends [true] ? "then" : string
];

/**
 * Has `T` inferred from an argument, and then is `unknown`: the second branch is never taken.
 *
 * @internal
 */
export type Inferring<T> = [T] extends [unknown] ? unknown : T;

/**
 * A parameter of type `T` that infers the argument's own type as `Given`. Unlike with `Given extends T`, a misspelt
 * field of an object literal is still an error. `T` stays unresolved until `Given` is known, because nothing is
 * inferred from an argument whose type is itself a member of the intersection.
 *
 * @internal
 */
export type Captured<Given, T> = Choose<[Given] extends [unknown] ? true : false, T, T> & Inferring<Given>;

/**
 * Whether `D` is surely a log's. A type that merely does not mention `primaryKey` may be that of a definition which
 * has one. So it must also be one that the compiler inferred from a literal: its columns are known, and
 * its fields are read-only.
 *
 * @internal
 */
export type IsLog<D extends TableDefinition> = D extends unknown ? string extends keyof D["columns"] ? false
  : "primaryKey" extends keyof D ? (D["primaryKey"] extends undefined ? true : false)
  : Identical<D, Readonly<D>>
  : never;

/** @internal */
export type IsKeyed<D extends TableDefinition> = D extends { readonly primaryKey: readonly string[] } ? true : false;

/**
 * Unlike assignability, this tells a read-only field from another.
 *
 * @internal
 */
export type Identical<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;

/** @internal */
export type NeedsKey = "This is a log table, and this call needs a primary key";

/** @internal */
export type NeedsLog = "This is a primary-key table, and append is for logs. Use upsert or insert";

/**
 * A method's parameter of type `T`, or on the wrong kind of table the `Message`, which the compiler's error then shows.
 *
 * `Fits` is a type parameter of the method that defaults to `never`, and only the right kind of table infers it. So a
 * call on a union of tables compiles if any of them is of the right kind.
 *
 * @internal
 */
export type Guarded<WrongKind, Fits, Message, T> =
  & Choose<[Fits] extends [never] ? WrongKind : false, Message, T>
  & ([WrongKind] extends [true] ? unknown : Inferring<Fits>);

/**
 * A parameter of type `T`, of a method that only a primary-key table has.
 *
 * @internal
 */
export type IfKeyed<D extends TableDefinition, Fits, T> = Guarded<IsLog<D>, Fits, NeedsKey, T>;

/**
 * A parameter of type `T`, of a method that only a log has.
 *
 * @internal
 */
export type IfLog<D extends TableDefinition, Fits, T> = Guarded<IsKeyed<D>, Fits, NeedsLog, T>;
