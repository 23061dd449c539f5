// Damaged input gives our decoders nothing but our own errors.
import { decodeEntry, encodeBody, encodeEntry, WalEntry } from "../../actors/wal/entry.ts";
import { decodeFeedCommit, encodeFeedItem } from "../../actors/wal/feed_item.ts";
import { decodeHead, EMPTY_HEAD, encodeHead } from "../../actors/wal/head.ts";
import { toBytes, toByteString } from "../../storage/byte_string.ts";
import { layoutOf } from "../../storage/codec/columns.ts";
import { frame, unframe } from "../../storage/codec/frame.ts";
import { RowDecoder, RowEncoder } from "../../storage/codec/rows.ts";
import { KeyCodec } from "../../storage/codec/sort_keys.ts";
import { hasCode } from "../../storage/errors.ts";
import { decodeCommit, encodeCommit } from "../../storage/kv/commit.ts";
import { decodeRecord, jsonBytes } from "../../storage/kv/records.ts";
import { encodeIndex, Index } from "../../storage/runs/run_index.ts";
import { assert, failure } from "../support/assert.ts";
import * as fc from "../support/fast_check.ts";
import { check, harms, tables } from "./arbitraries.ts";

/** A decoder behind the checksum may read damage as other values, but may fail only as `corrupt`. */
class Verdicts {
  #refused = 0;

  of(decode: () => unknown): void {
    try {
      decode();
    } catch (error) {
      if (!hasCode(error, "corrupt")) throw error;
      this.#refused++;
    }
  }

  assertSomeRefused(): void {
    assert(this.#refused > 20, `only ${this.#refused} were refused, so the damage does not reach the decoder`);
  }
}

Deno.test("a frame gives back its payload, and any damage to it is corrupt", () =>
  check(fc.tuple(fc.uint8Array({ maxLength: 60, size: "max" }), harms), async ([payload, harm]) => {
    assert.deepEqual(unframe(frame(payload)), payload);
    await failure("corrupt", () => unframe(harm(frame(payload))));
  }, 1000));

Deno.test("a value that is not bytes is corrupt, and one of a later format says to upgrade", async () => {
  for (const value of ["text", 1, {}, undefined]) await failure("corrupt", () => unframe(value as Uint8Array));
  assert.match((await failure("corrupt", () => unframe(frame(new Uint8Array(1)).with(0, 2)))).message, /Upgrade/);
});

Deno.test("damaged rows and keys are corrupt or other values", async () => {
  const verdicts = new Verdicts();
  await check(fc.tuple(tables(6, 1), harms), ([{ columns, rows: [row] }, harm]) => {
    const schema = { id: 0, columns };
    const damaged = (value: string): string => toByteString(harm(toBytes(value || "x")));
    const decoder = new RowDecoder(columns, (id) => id === 0 ? schema : undefined);
    verdicts.of(() => decoder.decode(damaged(new RowEncoder(schema).encode(row))));
    const codec = new KeyCodec(columns);
    verdicts.of(() => codec.decode(damaged(codec.encode(row))));
  }, 500);
  verdicts.assertSomeRefused();
});

Deno.test("a damaged log entry is corrupt or other values", async () => {
  const verdicts = new Verdicts();
  const cases = fc.tuple(tables(3, 4), fc.constantFrom(1, 1, 300), fc.array(harms, { minLength: 20 }));
  await check(cases, ([{ columns, rows }, repeats, harms]) => {
    const all = new Array(repeats).fill(rows).flat();
    const stored = columns.map(({ id, type }, at) => ({
      id,
      layout: layoutOf(type),
      cells: all.map((row) => row[at]),
    }));
    const pairs = { keys: ["key"], values: ["value"] };
    const notes = [{ commit: "id", count: all.length, marks: pairs, tombstones: pairs }];
    const { body } = encodeBody(notes, { length: all.length, columns: stored }, new Map());
    const payload = unframe(encodeEntry({ firstPosition: 1, positions: 1, firstOffset: 1 }, body));
    for (const harm of harms) {
      verdicts.of(() => {
        const { extent, body } = decodeEntry(frame(harm(payload)));
        const entry = body instanceof Uint8Array ? new WalEntry(extent, body) : undefined;
        return [entry?.notes, stored.map(({ id }) => entry?.columns.cells(id))];
      });
    }
  }, 100);
  verdicts.assertSomeRefused();
});

const index = [0, 300].map((first) => ({ lastKey: `key ${first}`, extent: { first, count: 1 } }));
const item = { kind: "entry", partition: { key: "key", label: "[1]" }, time: 1, generation: "g", bucket: -2 } as const;
const feedKey = ["freshet", "space", "f", 0, "0".repeat(20)];

const PAYLOADS: Record<string, [sound: Uint8Array, decode: (payload: Uint8Array) => unknown]> = {
  "head": [unframe(encodeHead({ ...EMPTY_HEAD, offset: 1e6, rows: -1 })), (payload) => decodeHead(frame(payload))],
  "feed item": [
    unframe(encodeFeedItem({ tag: "abcdef", ...item, position: 1, offset: 1000, count: 1, plainBytes: 1, bytes: 1 })),
    (payload) => decodeFeedCommit({ key: feedKey, value: frame(payload), versionstamp: "" }),
  ],
  "index": [encodeIndex(index).slice(), (payload) => new Index(payload)],
  "commit": [encodeCommit({ sets: [[["a", 1], toBytes("value")]], deletes: [[toBytes("b")]] }).slice(), decodeCommit],
  "record": [jsonBytes({ time: 1, text: "é" }), (payload) => decodeRecord(frame(payload))],
};

for (const [name, [sound, decode]] of Object.entries(PAYLOADS)) {
  Deno.test(`a damaged ${name} is corrupt or other values`, async () => {
    const verdicts = new Verdicts();
    decode(sound);
    await check(harms, (harm) => verdicts.of(() => decode(harm(sound))), 300);
    verdicts.assertSomeRefused();
  });
}
