import { isSetAside } from "../../actors/wal/large_body.ts";
import { isKind } from "./tap.ts";

/** How many entries' bodies lie in KV, set aside. */
export async function countSetAside(kv: Deno.Kv): Promise<number> {
  const entries = await Array.fromAsync(kv.list({ prefix: [] }));
  return entries.filter(({ key }) => isKind(key, "chunk") && isSetAside({ id: key[3] as string, chunks: 1 })).length;
}
