// Runs SeaweedFS on loopback, as an S3 server with one bucket.
import { setTimeout as sleep } from "node:timers/promises";
import { systemHost } from "../../storage/host.ts";
import { openStore } from "../../storage/lake/open_store.ts";
import { freePort, installedTool } from "./tools.ts";

const START_MS_MAX = 90_000;

export async function startS3(bucket: string) {
  const folder = await Deno.makeTempDir();
  const ports = new Set<number>();
  while (ports.size < 8) ports.add(freePort());
  const names = ["s3", "master", "volume", "filer"].flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);
  const settings = {
    endpoint: `http://127.0.0.1:${[...ports][0]}`,
    region: "us-east-1",
    key: "freshet",
    secret: "only-for-tests",
  };
  const credentials = [{ accessKey: settings.key, secretKey: settings.secret }];
  const identities = [{ name: "freshet", credentials, actions: ["Admin", "Read", "Write", "List"] }];
  await Deno.writeTextFile(`${folder}/s3.json`, JSON.stringify({ identities }));
  const server = new Deno.Command(installedTool("install-seaweedfs", "seaweedfs", "bin", "weed"), {
    args: [
      ..."server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none".split(" "),
      ..."-master.volumeSizeLimitMB=64 -volume.max=32 -volume.minFreeSpace=0".split(" "),
      ..."-s3 -s3.port.iceberg=0 -s3.config=s3.json".split(" "),
      ...[...ports].map((port, index) => `-${names[index]}=${port}`),
    ],
    cwd: folder,
    stdout: "null",
    stderr: "null",
  }).spawn();
  const variables: Record<string, string> = {
    AWS_ENDPOINT_URL_S3: settings.endpoint,
    AWS_REGION: settings.region,
    AWS_ACCESS_KEY_ID: settings.key,
    AWS_SECRET_ACCESS_KEY: settings.secret,
    AWS_SESSION_TOKEN: "",
  };
  async function stop() {
    // It takes many seconds over a SIGTERM.
    server.kill("SIGKILL");
    await server.status;
    await Deno.remove(folder, { recursive: true });
  }
  const store = openStore(`s3://${bucket}`, systemHost, (name) => variables[name]);
  for (const deadline = Date.now() + START_MS_MAX;; await sleep(250)) {
    try {
      // A put with no key makes the bucket.
      await store.put("", new Uint8Array()).catch(() => {});
      await store.put("ready", new Uint8Array(1));
      return { settings, variables, [Symbol.asyncDispose]: stop };
    } catch (error) {
      if (Date.now() < deadline) continue;
      await stop();
      throw error;
    }
  }
}
