// Real Apache Fluss on loopback: ZooKeeper, a coordinator, a tablet server and the Java client, each in its own JVM.
import { homedir } from "node:os";
import { fileURLToPath } from "node:url";
import { freePort, lastJson, LOOPBACK, outputOf, type Server, startServer } from "../harness/processes.ts";
import { type Line, versus } from "../harness/report.ts";
import type { Figures, Medians, Trial, TrialInput } from "../harness/suite.ts";
import { checkUpserted, type ReadEvent, Tally, type Workload, workloadOf } from "../harness/workload.ts";

type Operation = "append" | "upsert";

/** ZooKeeper as Fluss bundles it, and as its own start script runs it. */
const ZOOKEEPER = "org.apache.fluss.shaded.zookeeper3.org.apache.zookeeper.server.ZooKeeperServerMain";
const COORDINATOR = "org.apache.fluss.server.coordinator.CoordinatorServer";
const TABLET_SERVER = "org.apache.fluss.server.tablet.TabletServer";

function besideThis(path: string): string {
  return fileURLToPath(new URL(path, import.meta.url));
}

/** Copies the jars that the POM names into the tools folder, unless they are there, and returns Java's options. */
async function install(folder: string): Promise<string[]> {
  const jars = `${Deno.env.get("FRESHET_TOOLS") ?? `${homedir()}/.cache/freshet-tools`}/fluss`;
  const pom = await Deno.readTextFile(besideThis("fluss/pom.xml"));
  if (pom !== await Deno.readTextFile(`${jars}/installed.xml`).catch(() => "")) {
    await Deno.mkdir(jars, { recursive: true });
    await Deno.remove(jars, { recursive: true });
    await Deno.writeTextFile(`${folder}/pom.xml`, pom);
    const goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", `-DoutputDirectory=${jars}`];
    await outputOf("mvn", ["--batch-mode", "--quiet", "--file", `${folder}/pom.xml`, ...goal]);
    await Deno.writeTextFile(`${jars}/installed.xml`, pom);
  }
  return [
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
    `-Djava.io.tmpdir=${folder}`,
    "--class-path",
    `${jars}/*`,
  ];
}

async function startZooKeeper(java: readonly string[], folder: string): Promise<Server> {
  const port = freePort();
  const settings = [`dataDir=${folder}/zookeeper`, `clientPort=${port}`, `clientPortAddress=${LOOPBACK}`];
  await Deno.writeTextFile(`${folder}/zoo.cfg`, [...settings, "admin.enableServer=false"].join("\n"));
  return startServer("java", [...java, ZOOKEEPER, `${folder}/zoo.cfg`], port, folder);
}

async function startNode(java: readonly string[], main: string, folder: string, settings: string[]): Promise<Server> {
  const port = freePort();
  const home = `${folder}/node-${port}`;
  await Deno.mkdir(home);
  const own = [`bind.listeners: FLUSS://${LOOPBACK}:${port}`, `data.dir: ${home}/data`];
  await Deno.writeTextFile(`${home}/server.yaml`, [...settings, ...own].join("\n"));
  return startServer("java", [...java, main, "--configDir", home], port, folder);
}

/** A primary-key table's rows are rebuilt from its changelog. */
async function checkLog(path: string, operation: Operation, workload: Workload): Promise<void> {
  const [before, after] = [new Tally(), new Tally()];
  const latest = new Map<string, ReadEvent>();
  for (const line of (await Deno.readTextFile(path)).split("\n").filter(Boolean)) {
    const [change, id, customer, kind, amount, count, at] = line.split("\t");
    const row = { id, customer, kind, amount: Number(amount), count: Number(count), at: Number(at) };
    (change === "-U" ? before : after).add(row);
    latest.set(id, row);
  }
  if (operation === "append") after.expect(workload.sentTally(), "Fluss's log");
  else checkUpserted({ table: Tally.of(latest.values()), before, after }, workload);
}

async function flussTrial(input: TrialInput, operation: Operation, fsync: boolean): Promise<Figures> {
  const { folder } = input;
  const workload = workloadOf(input);
  await Deno.writeTextFile(
    `${folder}/rows.tsv`,
    workload.rows().map((row) => Object.values(row).join("\t")).join("\n"),
  );
  const java = await install(folder);
  await using zooKeeper = await startZooKeeper(java, folder);
  const settings = [`zookeeper.address: ${LOOPBACK}:${zooKeeper.port}`, `remote.data.dir: ${folder}/remote`];
  if (fsync) settings.push("log.flush.interval-messages: 1");
  await using coordinator = await startNode(java, COORDINATOR, folder, settings);
  await using _tabletServer = await startNode(java, TABLET_SERVER, folder, [...settings, "tablet-server.id: 0"]);
  const client = [besideThis("fluss/FlussPeer.java"), `${LOOPBACK}:${coordinator.port}`];
  const output = await outputOf("java", [...java, ...client, operation, `${folder}/rows.tsv`, folder]);
  const seconds = lastJson<{ called: number; streamed: number }>(output);
  for (const table of ["called", "streamed"]) await checkLog(`${folder}/${table}.tsv`, operation, workload);
  return { rate: workload.length / seconds.called, streamedRate: workload.length / seconds.streamed };
}

export function flussTrials(operation: Operation): Record<string, Trial> {
  return {
    "fluss": (input) => flussTrial(input, operation, false),
    "fluss-fsync": (input) => flussTrial(input, operation, true),
  };
}

export function flussLines(ours: Line, median: Medians): Line[] {
  return [
    versus(ours, "Apache Fluss, no fsync (its default)", median("fluss")),
    versus(ours, "Apache Fluss, fsync on every write", median("fluss-fsync")),
    versus(ours, "Apache Fluss, no fsync, waiting only at the end", median("fluss", "streamedRate")),
  ];
}
