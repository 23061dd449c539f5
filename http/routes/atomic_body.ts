// Reads the body of an atomic commit. It is parsed whole, so it is weighed first: one that could not be within the
// commit's limits is refused unparsed, and any other but a small one waits until there is room for it.
import type { SentStep } from "../../actors/api/atomic.ts";
import { checkStepCount, ROW_BYTES_MIN } from "../../actors/write/atomic/steps.ts";
import { atStep, hasCode, invalid } from "../../storage/errors.ts";
import type { Chunk, UnpackLimits } from "../../storage/formats/chunks.ts";
import { joinChunks, readArrowChunks } from "../../storage/formats/read.ts";
import { ATOMIC_BYTES_MAX, ATOMIC_STEPS_MAX } from "../../storage/limits.ts";
import { Batch } from "../../storage/schema/batch.ts";
import { z } from "../../storage/schema/zod.ts";
import { chunkMemoryBytes, jsonMemoryBytes, type Sized } from "../admission.ts";
import { check, type RouteCall } from "../api.ts";
import { type BodyLimit, CONTAINERS_MAX, SMALL_BYTES_MAX } from "../bodies.ts";
import { countJson, type JsonCounts } from "../json_counts.ts";
import { ATOMIC_BODY_BYTES_MAX, commitTooLarge } from "../wire/limits.ts";
import { decodeUtf8 } from "../wire/lines.ts";
import { OPEN_OBJECT } from "./params.ts";

const BODY_LIMIT: BodyLimit = { bytesMax: ATOMIC_BODY_BYTES_MAX, refusal: commitTooLarge };
/** A value in a row counts for a byte or more, and a step has six of its own. */
const COMMAS_MAX = ATOMIC_BYTES_MAX + 6 * ATOMIC_STEPS_MAX;
const ROWS_MAX = ATOMIC_BYTES_MAX / ROW_BYTES_MIN;
/** The body, its array of steps, a step, and its array of rows. */
const ROWS_DEPTH = 4;

// The engine checks the values of `rows`, `if`, `columns` and `returning`, so that its errors are the same here as in an embedded call.
const stepShape = z.strictObject({
  table: z.string(),
  op: z.enum(["check", "append", "upsert", "insert", "patch", "delete"]),
  rows: z.unknown().refine((rows) => rows !== undefined, "give an array of rows, or one row")
    .meta({ anyOf: [{ type: "array", items: OPEN_OBJECT }, OPEN_OBJECT], description: "For a check, the keys." }),
  if: z.unknown().optional().meta({
    anyOf: [OPEN_OBJECT, { type: "null" }],
    description: "What each stored row must meet. A check needs it, and there null says that the keys must be absent.",
  }),
  columns: z.unknown().optional()
    .meta({ type: "array", items: { type: "string" }, description: "For a delete: sets only these to null." }),
  returning: z.unknown().optional().meta({ type: "boolean", description: "Adds returned to the step's result." }),
  declared: z.union([z.array(z.string()), z.int().min(0)], "give an array of names, or the index of an earlier step")
    .optional().describe(
      "For an upsert: the caller's columns, or the index of an earlier step with them. It keeps others.",
    ),
}).meta({ id: "Step" });

export const commitShape = z.strictObject({ steps: z.array(stepShape) });

/** The steps are counted before they are checked, and then checked one at a time, so that an error names its step. */
const envelopeShape = z.strictObject({ steps: z.unknown().refine(Array.isArray, "give an array of steps") });

function isPastLimits({ containers, commas, commasAtDepth }: JsonCounts): boolean {
  return containers > CONTAINERS_MAX || commas > COMMAS_MAX || commasAtDepth > ROWS_MAX;
}

function parseSteps(call: RouteCall, bytes: Uint8Array): SentStep[] {
  const steps = check(envelopeShape, call.parse(decodeUtf8(bytes)), "body").steps as unknown[];
  checkStepCount(steps.length);
  const parsed: SentStep[] = [];
  for (const step of steps) {
    try {
      const { declared, ...rest } = check(stepShape, step, "step");
      parsed.push((declared === undefined ? rest : { ...rest, declared: declaredOf(declared, parsed) }) as SentStep);
    } catch (error) {
      throw atStep(error, parsed.length);
    }
  }
  return parsed;
}

function declaredOf(given: string[] | number, earlier: readonly SentStep[]): SentStep["declared"] {
  if (typeof given !== "number") return new Set(given);
  if (earlier[given]?.declared) return earlier[given].declared;
  throw invalid(`Cannot use the step: declared is ${given}, and no earlier step of that index has it. List the names.`);
}

/** The client sends Arrow rows as the bytes of an IPC stream, which only typed JSON can spell. */
function holdsArrow(step: SentStep): step is SentStep & { rows: Uint8Array } {
  return step.rows instanceof Uint8Array;
}

/** The steps with their Arrow data read, or undefined if that would take more than `memoryBytesMax`. */
async function readArrow(steps: readonly SentStep[], memoryBytesMax: number): Promise<Sized<SentStep[]> | undefined> {
  const unpackedBytesMax = Math.min(memoryBytesMax, ATOMIC_BODY_BYTES_MAX);
  const limits: UnpackLimits = { heldBytes: unpackedBytesMax, totalBytes: unpackedBytesMax };
  const read: SentStep[] = [];
  let [memoryBytes, unpackedBytes] = [0, 0];
  for (const step of steps) {
    if (!holdsArrow(step)) {
      read.push(step);
      continue;
    }
    const chunks: Chunk[] = [];
    try {
      for await (const chunk of readArrowChunks(step.rows, limits)) {
        memoryBytes += chunkMemoryBytes(chunk, (chunk.rows as Batch).vectors.length);
        unpackedBytes += chunk.bytes;
        if (memoryBytes > memoryBytesMax || unpackedBytes > unpackedBytesMax) return undefined;
        chunks.push(chunk);
      }
    } catch (error) {
      if (hasCode(error, "too_large")) return undefined;
      throw atStep(error, read.length);
    }
    read.push({ ...step, rows: chunks.length === 0 ? new Batch(0, []) : joinChunks(chunks) });
  }
  return { value: read, memoryBytes };
}

/** Reads the steps and hands them to `commit`. `screen` sees them first, before any Arrow data in them is read. */
export async function withSteps<T>(
  call: RouteCall,
  screen: (steps: readonly SentStep[]) => void,
  commit: (steps: readonly SentStep[]) => Promise<T>,
): Promise<T> {
  const { bodies } = call.services;
  const bytes = await bodies.read(call.request, call.context.env, BODY_LIMIT);
  const screened = (): SentStep[] => {
    const steps = parseSteps(call, bytes);
    screen(steps);
    return steps;
  };
  const small = bytes.length <= SMALL_BYTES_MAX ? screened() : undefined;
  if (small && !small.some(holdsArrow)) return await commit(small);

  const counts = countJson(bytes, CONTAINERS_MAX, ROWS_DEPTH);
  if (isPastLimits(counts)) throw commitTooLarge();
  const parsedBytes = jsonMemoryBytes(bytes.length, counts);
  using admitted = await bodies.admission.admit(async (memoryBytesMax) => {
    if (parsedBytes > memoryBytesMax) return undefined;
    const steps = await readArrow(small ?? screened(), memoryBytesMax - parsedBytes);
    return steps && { value: steps.value, memoryBytes: parsedBytes + steps.memoryBytes };
  });
  if (!admitted) throw commitTooLarge();
  return await commit(admitted.value);
}
