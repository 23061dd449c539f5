import { crashDrill } from "../http/crash_drill.ts";
import { tempFolder } from "../http/processes.ts";

Deno.test("counters stay exact on one shared file while servers are killed", async () => {
  await using folder = await tempFolder();
  await crashDrill({ options: { cwd: folder.path, args: ["--log", "errors"] }, kills: 6, callsPerKill: 15 });
});
