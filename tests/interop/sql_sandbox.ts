// A sandbox for `freshet sql`, with a database file and a folder for temporary files of its own.
import { type Database, open } from "../../mod.ts";
import { freshet, jsonLines, Sandbox } from "../cli/harness.ts";
import { toolPath } from "./tools.ts";

export class SqlSandbox extends Sandbox {
  /** The command fetches DuckDB into the tools folder, if it is not there yet. */
  constructor(env: Record<string, string> = {}) {
    super({ FRESHET_KV: "my.db", FRESHET_DUCKDB_DIR: toolPath(), ...env });
    // A path is text too, wherever it goes into SQL.
    this.env.TMPDIR = this.path("it's=tmp");
    Deno.mkdirSync(this.env.TMPDIR);
  }

  open(): Promise<Database> {
    return open({ kv: this.path("my.db"), upkeep: false });
  }

  async rows(query: string, ...flags: string[]) {
    return jsonLines(await this.freshet(["sql", query, "--json", ...flags]));
  }

  /** The message of a query that must fail. */
  failure(query: string, ...flags: string[]) {
    return this.refused(1, ["sql", query, ...flags]);
  }

  startSql(query: string, ...flags: string[]) {
    return this.start(freshet(["sql", query, ...flags]));
  }

  scratchFolders() {
    return [...Deno.readDirSync(this.env.TMPDIR)].map(({ name }) => name).filter((name) => /^freshet-sql-/.test(name));
  }
}
