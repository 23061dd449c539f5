// Many calls to KV at once, but not too many.

/** Maps with a bounded number of calls under way. After a failure it starts no more, and waits for those it has. */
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
  await Promise.all(Array.from({ length: Math.min(width, items.length) }, () => work().catch((e) => failures.push(e))));
  if (failures.length > 0) throw failures[0];
  return results;
}
