// Many calls at once, but not too many.

/** Maps with at most `width` calls under way. After a failure it starts no more, and throws once the others have ended. */
export async function mapConcurrently<T, R>(
  items: readonly T[],
  map: (item: T) => Promise<R>,
  width = 16,
): Promise<R[]> {
  const results: R[] = [];
  const failures: unknown[] = [];
  let next = 0;
  const work = async (): Promise<void> => {
    while (next < items.length && failures.length === 0) {
      const index = next++;
      results[index] = await map(items[index]);
    }
  };
  const workers = Math.min(width, items.length);
  await Promise.all(Array.from({ length: workers }, () => work().catch((error) => failures.push(error))));
  if (failures.length > 0) throw failures[0];
  return results;
}

/** Like `Promise.all`, but it rejects only once all have ended, so that no work outlasts its caller. */
export async function allOf<T>(tasks: Iterable<T | Promise<T>>): Promise<T[]> {
  const outcomes = await Promise.allSettled(tasks);
  return outcomes.map((outcome) => {
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  });
}
