// Starts a wide commit on the KV at a URL, and stops for ever just before its last KV commit. It says "holding" there.
import { open } from "../../mod.ts";
import { appends } from "../engine/atomic_support.ts";
import { Tap } from "../engine/tap.ts";
import { addToAll } from "./wide_tables.ts";

const [url, idempotencyKey] = Deno.args;
const tap = new Tap(await Deno.openKv(url));
const db = await open({ kv: tap.kv, upkeep: false, timeoutMs: 600_000 });
tap.hold(appends).reached.then(() => console.log("holding"));
await addToAll(db, 1000).commit({ idempotencyKey });
