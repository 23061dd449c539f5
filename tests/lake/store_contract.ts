// What every object store must do.
import { assert } from "../support/assert.ts";

export async function checkStore(store, listed = 3) {
  const bytes = (text) => new TextEncoder().encode(text);
  const text = async (path, range?) => new TextDecoder().decode(await store.get(path, range));
  assert.equal(await store.get("t/data/none"), null);
  assert.equal(await store.get("t/data/none", { start: 0, end: 1 }), null);
  assert.deepEqual(await Array.fromAsync(store.list("t/data")), []);
  await store.put("t/data/0", bytes("first"));
  await store.put("t/data/0", bytes("--0123456789").subarray(2));
  assert.equal(await text("t/data/0"), "0123456789");
  assert.equal(await text("t/data/0", { start: 2, end: 5 }), "234");
  assert.equal(await text("t/data/0", { start: 8, end: 20 }), "89");
  await store.put("t/data/deeper/1", bytes("1"));
  await store.put("t/database", new Uint8Array());
  assert.equal((await store.get("t/database", { start: 0, end: 1 })).length, 0);
  const paths = Array.from({ length: listed }, (_, index) => `t/data/${index}`);
  for (const path of paths) await store.put(path, bytes(path));
  assert.deepEqual((await Array.fromAsync(store.list("t/data"))).sort(), paths.sort());
  await store.delete("t/data/0");
  await store.delete("t/data/0");
  assert.equal(await store.get("t/data/0"), null);
}
