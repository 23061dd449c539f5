// The real clock's timers.
import { sleep, systemHost } from "../../storage/host.ts";
import { assert } from "../support/assert.ts";

Deno.test("a timer longer than 32 bits of milliseconds does not fire before a short one", async () => {
  let fired = false;
  const cancel = systemHost.timer(Number.MAX_SAFE_INTEGER, () => fired = true);
  await sleep(systemHost, 5);
  cancel();
  assert(!fired);
});
