// Redis Streams with `appendfsync always`: a call is 1,000 pipelined XADDs, encoded beforehand, on a raw socket.
import { Buffer } from "node:buffer";
import { connectTo, writeAll } from "../harness/http_load.ts";
import { freePort, LOOPBACK, startServer } from "../harness/processes.ts";
import { check, type Figures, secondsOf } from "../harness/suite.ts";
import { CALL_ROWS, type Event, inCalls, Tally } from "../harness/workload.ts";

const REPLY_BYTES_MAX = 1 << 20;
const LAST_REPLY = "+PONG\r\n";

/** Every word must be ASCII. */
function command(...words: (string | number)[]): string {
  return `*${words.length}\r\n${words.map((word) => `$${String(word).length}\r\n${word}\r\n`).join("")}`;
}

/** Ends the commands with a PING, so that the end of their replies is found without parsing them. */
function pipeline(commands: readonly string[]): Uint8Array {
  return Buffer.from(commands.join("") + command("PING"), "latin1");
}

async function exchange(connection: Deno.Conn, request: Uint8Array, buffer: Buffer): Promise<string> {
  await writeAll(connection, request);
  let filled = 0;
  do {
    const count = await connection.read(buffer.subarray(filled));
    check(count, "Redis closed the connection, or sent too long a reply");
    filled += count;
  } while (buffer.toString("latin1", Math.max(0, filled - LAST_REPLY.length), filled) !== LAST_REPLY);
  return buffer.toString("latin1", 0, filled);
}

async function readStream(connection: Deno.Conn, buffer: Buffer): Promise<Tally> {
  const tally = new Tally();
  for (let from = "-";;) {
    const request = pipeline([command("XRANGE", "events", from, "+", "COUNT", CALL_ROWS)]);
    const words = (await exchange(connection, request, buffer)).split("\r\n").filter((line) => /^[^*$+]/.test(line));
    if (words.length === 0) return tally;
    // An entry is its id, then six names, each followed by its value.
    for (let start = 0; start < words.length; start += 13) {
      const [id, customer, kind, amount, count, at] = [2, 4, 6, 8, 10, 12].map((place) => words[start + place]);
      tally.add({ id, customer, kind, amount: Number(amount), count: Number(count), at: Number(at) });
      from = `(${words[start]}`;
    }
  }
}

function encodeCall(rows: readonly Event[], inTransaction: boolean): Uint8Array {
  const adds = rows.map((row) => command("XADD", "events", "*", ...Object.entries(row).flat()));
  return pipeline(inTransaction ? [command("MULTI"), ...adds, command("EXEC")] : adds);
}

/** In a transaction a call is atomic and takes one fsync; a bare pipeline takes one each time Redis reads. */
export async function redisTrial(folder: string, rows: readonly Event[], inTransaction: boolean): Promise<Figures> {
  const requests = inCalls(rows).map((call) => encodeCall(call, inTransaction));
  const port = freePort();
  const settings = { bind: LOOPBACK, port, dir: folder, save: "", appendonly: "yes", appendfsync: "always" };
  const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]);
  await using _server = await startServer("redis-server", args, port, folder);
  using connection = await connectTo(port);
  const buffer = Buffer.alloc(REPLY_BYTES_MAX);
  const seconds = await secondsOf(async () => {
    for (const request of requests) await exchange(connection, request, buffer);
  });
  (await readStream(connection, buffer)).expect(Tally.of(rows), "the stream");
  return { rate: rows.length / seconds };
}
