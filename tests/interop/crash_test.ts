import { crashDrill } from "../http/crash_drill.ts";
import { tempFolder } from "../http/processes.ts";
import { KV_ENV, startDenokv } from "./denokv.ts";

Deno.test("counters stay exact on denokv while servers are killed", async () => {
  await using folder = await tempFolder();
  await using denokv = await startDenokv();
  const options = { cwd: folder.path, args: ["--kv", denokv.url, "--log", "errors"], env: KV_ENV };
  console.log(await crashDrill({ options, kills: 21, callsPerKill: 20 }));
});
