// A real KV Connect server on loopback, and a TCP proxy in front of it that can lose replies.
import { connect, createServer } from "node:net";
import { tempFolder } from "../http/processes.ts";
import { eventually } from "../http/support.ts";
import { freePort, installedTool } from "./tools.ts";

export const KV_ENV = { DENO_KV_ACCESS_TOKEN: "a-token-for-tests" };

export async function startDenokv() {
  const program = installedTool("install-denokv", "denokv", "bin", "denokv");
  const folder = await tempFolder();
  const port = freePort();
  let child;
  const denokv = {
    port,
    url: `http://127.0.0.1:${port}`,
    async start() {
      const serve = ["serve", "--addr", `127.0.0.1:${port}`, "--access-token", KV_ENV.DENO_KV_ACCESS_TOKEN];
      child = new Deno.Command(program, {
        args: ["--sqlite-path", `${folder.path}/kv.db`, ...serve],
        stdout: "null",
        stderr: "null",
      }).spawn();
      await eventually(() =>
        Deno.connect({ hostname: "127.0.0.1", port }).then((socket) => (socket.close(), true), () => false)
      );
    },
    /** A handle in this process. Deno takes the token from the environment as it opens one. */
    async openKv() {
      Deno.env.set("DENO_KV_ACCESS_TOKEN", KV_ENV.DENO_KV_ACCESS_TOKEN);
      try {
        return await Deno.openKv(denokv.url);
      } finally {
        Deno.env.delete("DENO_KV_ACCESS_TOKEN");
      }
    },
    signal: (name) => child.kill(name),
    async stop() {
      child?.kill("SIGKILL");
      await child?.status;
      child = undefined;
    },
    async [Symbol.asyncDispose]() {
      await denokv.stop();
      await folder[Symbol.asyncDispose]();
    },
  };
  await denokv.start();
  return denokv;
}

/**
 * After `cutAfter(marker)`, the next request that holds `marker` reaches the server, and its connection is cut before
 * any of the reply gets back. The protocol is HTTP/2, so the proxy knows a commit only by the bytes in it.
 */
export async function startProxy(targetPort) {
  const sockets = new Set();
  let marker;
  const listener = createServer((near) => {
    const far = connect(targetPort, "127.0.0.1");
    let doomed = false;
    for (const socket of [near, far]) {
      sockets.add(
        socket.setNoDelay().on("error", () => {}).on("close", () => [near, far].forEach((end) => end.destroy())),
      );
    }
    far.on("data", (bytes) => doomed || near.write(bytes));
    near.on("data", (bytes) => {
      far.write(bytes);
      if (marker === undefined || !bytes.includes(marker)) return;
      marker = undefined;
      doomed = true;
      proxy.cuts++;
      // Long enough for the commit to land.
      setTimeout(() => near.destroy(), 60);
    });
  });
  await new Promise((resolve) => listener.listen(0, "127.0.0.1", resolve));
  const proxy = {
    url: `http://127.0.0.1:${listener.address().port}`,
    cuts: 0,
    cutAfter: (text) => marker = text,
    async [Symbol.asyncDispose]() {
      for (const socket of sockets) socket.destroy();
      await new Promise((resolve) => listener.close(resolve));
    },
  };
  return proxy;
}
