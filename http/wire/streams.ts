// Between async iterables and web streams, with nothing read ahead of the reader.

const encoder = new TextEncoder();

/**
 * A stream that takes a chunk only when it is asked for one. `onCancel` runs first when the reader leaves, so that it can
 * end a wait that `chunks` is in.
 */
export function streamOf(
  chunks: AsyncIterator<Uint8Array | string>,
  onCancel?: () => void,
): ReadableStream<Uint8Array> {
  let cancelled = false;
  return new ReadableStream({
    async pull(controller): Promise<void> {
      const { done, value } = await chunks.next();
      if (cancelled) return;
      if (done) controller.close();
      else controller.enqueue(typeof value === "string" ? encoder.encode(value) : value);
    },
    async cancel(): Promise<void> {
      cancelled = true;
      onCancel?.();
      await chunks.return?.();
    },
  }, { highWaterMark: 0 });
}

/**
 * The chunks of a stream. A failure to read becomes `explain(error)`. Leaving early cancels the stream, and so does
 * `signal`, which then throws its reason. `onEnd` runs however the reading ends.
 */
export async function* chunksOf(
  stream: ReadableStream<Uint8Array> | null,
  explain: (error: unknown) => unknown = (error) => error,
  signal?: AbortSignal,
  onEnd?: () => void,
): AsyncGenerator<Uint8Array> {
  if (stream === null) return onEnd?.();
  const reader = stream.getReader();
  const cancel = (): void => void reader.cancel().catch(() => {});
  signal?.addEventListener("abort", cancel);
  try {
    while (true) {
      const { done, value } = await reader.read().catch((error) => Promise.reject(explain(error)));
      signal?.throwIfAborted();
      if (done) return;
      yield value;
    }
  } finally {
    signal?.removeEventListener("abort", cancel);
    cancel();
    onEnd?.();
  }
}

/** `items`, with the first one read ahead. Unlike a generator, it closes `items` even if it is never read. */
export async function started<T>(items: AsyncIterator<T>): Promise<AsyncIterableIterator<T>> {
  const ahead = [await items.next()];
  const all: AsyncIterableIterator<T> = {
    next: async () => ahead.pop() ?? await items.next(),
    return: async () => await items.return?.() ?? { done: true, value: undefined },
    [Symbol.asyncIterator]: () => all,
  };
  return all;
}
