// The kill drill of transfers, on a file and on denokv, and on servers that have been broken on purpose.
import { tempFolder } from "../http/processes.ts";
import { pause } from "../http/support.ts";
import { transferDrill } from "../http/transfer_drill.ts";
import { assert } from "../support/assert.ts";
import { alongside } from "../support/site.ts";
import { KV_ENV, startDenokv } from "./denokv.ts";
import { holdRecords } from "./held.ts";
import { planted } from "./planted.ts";

const QUIET = ["--log", "errors"];

Deno.test("transfers keep the total on one shared file while servers are killed", async () => {
  await using folder = await tempFolder();
  console.log(await transferDrill({ options: { cwd: folder.path, args: QUIET }, kills: 6, callsPerKill: 8 }));
});

Deno.test("transfers keep the total on denokv while servers are killed", async () => {
  await using folder = await tempFolder();
  await using denokv = await startDenokv();
  using kv = await denokv.openKv();
  const options = { cwd: folder.path, args: ["--kv", denokv.url, ...QUIET], env: KV_ENV };
  const holds = new Set();
  const noteHolds = async () => {
    for (const { key } of await holdRecords(kv)) holds.add(key.at(-1));
    await pause(20);
  };
  const tally = await alongside([noteHolds], () => transferDrill({ options, kills: 6, callsPerKill: 4 }));
  console.log({ ...tally, holdsSeen: holds.size });
  assert(holds.size > 0, "no commit took a hold");
});

const BUGS = {
  "a refused transfer that keeps its credits": {
    plant: ["actors/write/atomic/decide.ts", "draft.rollBack(savepoint);", "{}"],
    finding: /the total has changed/,
  },
  "a debit that ignores its condition": {
    plant: ["actors/write/atomic/steps.ts", "condition, returning, mustHold", "returning, mustHold"],
    finding: /a balance was negative/,
  },
};

for (const [name, { plant, finding }] of Object.entries(BUGS)) {
  Deno.test(`the drill catches ${name}`, async () => {
    await using folder = await tempFolder();
    const options = { cwd: folder.path, args: QUIET, flags: planted(folder.path, ...plant) };
    await assert.rejects(transferDrill({ options, kills: 1, callsPerKill: 40 }), finding);
  });
}
