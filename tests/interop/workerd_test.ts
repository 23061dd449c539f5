// The client in Cloudflare's own runtime, against a real server.
import { tempFolder } from "../http/processes.ts";
import { ADMIN, equal, eventually, served } from "../http/support.ts";
import { assert } from "../support/assert.ts";
import { bundledClient, nodeTool, pathOf } from "./programs.ts";
import { freePort } from "./tools.ts";

/** The Worker can reach nothing but `server`. */
function configOf(port: number, server: string, compatibilityDate: string): string {
  return `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [(name = "main", worker = .worker), (name = "freshet", external = (address = "${server}", http = ()))],
      sockets = [(name = "http", address = "127.0.0.1:${port}", http = (), service = "main")],
    );
    const worker :Workerd.Worker = (
      modules = [(name = "worker.js", esModule = embed "worker.js"), (name = "client.js", esModule = embed "client.js")],
      bindings = [(name = "SERVER", text = "http://${server}"), (name = "TOKEN", text = "${ADMIN}")],
      compatibilityDate = "${compatibilityDate}",
      globalOutbound = "freshet",
    );`;
}

for (const compatibilityDate of ["2025-04-01", "2026-12-01"]) {
  Deno.test(`one client serves every request of a Worker of ${compatibilityDate}, and follows no redirect`, async () => {
    await using s = await served();
    await using folder = await tempFolder();
    const paths: string[] = [];
    await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, (request) => {
      const { pathname } = new URL(request.url);
      paths.push(pathname);
      if (!pathname.startsWith("/moved/")) return s.handler(request);
      return new Response(null, { status: 307, headers: { location: "/followed" } });
    });
    const port = freePort();
    const config = `${folder.path}/config.capnp`;
    await Deno.writeTextFile(config, configOf(port, `127.0.0.1:${server.addr.port}`, compatibilityDate));
    await Deno.writeTextFile(`${folder.path}/client.js`, await bundledClient());
    await Deno.copyFile(pathOf("workerd_client.mjs"), `${folder.path}/worker.js`);
    // The package's own command is a script that would outlive a signal to it.
    const binary = nodeTool(...workerdPackage(), "bin", "workerd");
    await using _workerd = new Deno.Command(binary, { args: ["serve", config], stdin: "null" }).spawn();
    const trial = async (name: string) => await (await fetch(`http://127.0.0.1:${port}/${name}`)).json();

    const written = await eventually(() => trial("write").catch(() => undefined));
    equal(written, { rows: 1, changed: 1, duplicate: false });
    equal(await trial("read"), [String(2n ** 60n), [0, 255], 1]);
    equal(await trial("upload"), [2, 1]);
    equal(await trial("follow"), ["update"]);
    equal(await trial("follow"), ["update"]);
    equal(await trial("transact"), [[0], true, { ok: false, step: 1, row: 0 }]);
    equal(await trial("refusal"), ["invalid", "id"]);
    const [code, message] = await trial("redirect");
    equal([code, paths.at(-1)], ["unavailable", "/moved/v1/tables"]);
    assert.match(message, /307, and redirects are not followed/);
  });
}

function workerdPackage(): string[] {
  return ["@cloudflare", `workerd-${Deno.build.os}-${Deno.build.arch === "aarch64" ? "arm64" : "64"}`];
}
