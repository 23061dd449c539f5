// A backup is a physical copy of every table, each as of one moment, made while writers and upkeep go on.
import { unframeAll } from "../../storage/codec/frame.ts";
import { CommitSize, type Put } from "../../storage/kv/commit.ts";
import type { Lake } from "../lake/port.ts";
import { ungated } from "../metadata/features.ts";
import type { Router } from "../router/router.ts";
import { type BackupRun, captureAll } from "./capture.ts";
import { BackupWriter } from "./format.ts";
import { Pins } from "./pins.ts";
import { TableCopy } from "./table_copy.ts";

/** `track` runs the making of one block. Closing waits for that, and not for a reader that has stopped asking. */
export async function* backup(
  router: Router,
  lake: () => Promise<Lake>,
  track: <T>(step: () => Promise<T>) => Promise<T>,
  signal: AbortSignal,
): AsyncGenerator<Uint8Array> {
  const pins = new Pins(router);
  const source = blocks({ router, lake, pins, signal });
  try {
    for (;;) {
      const block = await track(() => source.next());
      if (block.done) return;
      yield block.value;
    }
  } finally {
    await pins.release();
  }
}

async function* blocks(run: BackupRun): AsyncGenerator<Uint8Array> {
  const { pins, signal } = run;
  signal.throwIfAborted();
  const captures = await captureAll(run);
  const writer = new BackupWriter();
  yield writer.start(captures.map(({ table, state }) => {
    const { id, era, layout, metadata, features } = state.current;
    return { name: table.name, id, era, layout, metadata, features };
  }));
  for (const [table, capture] of captures.entries()) {
    const spaceParts = capture.state.keys.root.length;
    const manifestKind = capture.state.keys.all("manifest").at(-1);
    let sets: Put[] = [];
    let size = new CommitSize();
    for await (const [key, value] of new TableCopy(capture, pins).puts()) {
      signal.throwIfAborted();
      // Damage must fail the backup now, not the reads after a restore.
      unframeAll(key[spaceParts] === manifestKind ? ungated(value) : value);
      if (size.full) {
        yield writer.puts({ table, sets });
        sets = [];
        size = new CommitSize();
      }
      await pins.renew();
      sets.push([key.slice(spaceParts), value]);
      size.add(key, value.length);
    }
    yield writer.puts({ table, sets });
  }
  yield writer.end();
}
