// A DuckDB database for one query: in memory, with a temporary folder for rows and for what does not fit.
import { join } from "node:path";
import type { DuckConnection, DuckInstance, DuckModule } from "./duckdb_types.ts";
import { loadDuckDb } from "./install.ts";
import { makeScratchFolder } from "./scratch.ts";

/** DuckDB wants about 125 MB for each thread, and would start one for each core whatever its memory. */
const THREADS_MAX = 8;

export class Workspace implements Disposable {
  readonly #interrupt = (): void => this.connection.interrupt();

  private constructor(
    readonly duckdb: DuckModule,
    private readonly instance: DuckInstance,
    readonly connection: DuckConnection,
    readonly folder: string,
    readonly signal: AbortSignal,
  ) {
    signal.addEventListener("abort", this.#interrupt);
  }

  /** `signal` interrupts whatever DuckDB is running. */
  static async open(memory: string, signal: AbortSignal): Promise<Workspace> {
    const duckdb = await loadDuckDb(signal);
    const folder = await makeScratchFolder();
    const instance = await duckdb.DuckDBInstance.create(":memory:", {
      autoinstall_known_extensions: "false",
      autoload_known_extensions: "false",
      memory_limit: memory,
      temp_directory: join(folder, "spill"),
      threads: String(Math.min(navigator.hardwareConcurrency, THREADS_MAX)),
    });
    const connection = await instance.connect();
    // A day is then the same day as in a partition or a rollup, whatever this machine's zone and locale.
    await connection.run("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'");
    return new Workspace(duckdb, instance, connection, folder, signal);
  }

  [Symbol.dispose](): void {
    this.signal.removeEventListener("abort", this.#interrupt);
    this.connection.closeSync();
    this.instance.closeSync();
  }
}
