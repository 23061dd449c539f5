// Stored marks hold fingerprints, so their bytes may never change.
import { Buffer } from "node:buffer";
import { Fingerprint } from "../../actors/tablet/marks.ts";
import { assert } from "../support/assert.ts";

Deno.test("a fingerprint has the bytes that release 0.1 gave it", () => {
  const prints = [null, 1.5, "text", -7].map((cell) => new Fingerprint().cell(cell).toByteString());
  assert.deepEqual(
    prints.map((print) => Buffer.from(print, "latin1").toString("hex")),
    ["fc9c5c85d59a015b", "4cd2c003048f533a", "d1944a6a76c02eb9", "04ef641d64d75f31"],
  );
});
