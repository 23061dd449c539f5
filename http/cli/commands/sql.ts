// `sql`: a query over tables' current rows. DuckDB runs it, and the code for that loads only when it is needed.
import { UsageError } from "../../flags.ts";
import { type Arguments, type Command, quoted } from "../command.ts";
import { checkDistinct, readStream } from "../files.ts";
import { FORMAT_FLAG, formatOf, isBinary, KEEP_FORMULAS_FLAG, SCREEN_ROWS } from "../output.ts";
import { openTarget, targetOf } from "../target.ts";

const MEMORY_DEFAULT = "1GB";

export const sql: Command = {
  name: "sql",
  operands: ["<query>", "[file]"],
  summary: "Run a SQL query over the current rows of tables",
  about: "DuckDB runs it on this machine, and is fetched on first use. With - as the query it reads standard input.\n" +
    "The file's extension picks the format. With no file, a terminal gets a table of the first rows and a pipe\n" +
    "gets CSV, or NDJSON with --json.",
  flags: {
    "format": FORMAT_FLAG,
    "limit": { value: "N", help: `print at most this many rows (default all, or ${SCREEN_ROWS} for a table)` },
    "memory": { value: "SIZE", help: `what DuckDB may use before it spills to disk (default ${MEMORY_DEFAULT})` },
    "fresh": { help: "first bring the views and rollups that it reads level with their sources" },
    "keep-formulas": KEEP_FORMULAS_FLAG,
  },
  examples: [
    'freshet sql "SELECT origin, avg(delay) FROM flights GROUP BY origin ORDER BY 2 DESC LIMIT 10"',
    'freshet sql "SELECT name, total FROM orders JOIN users ON users.id = orders.user_id" orders.csv',
    "freshet sql - --json < report.sql",
  ],
  hasVerbatimErrors: true,
  async run(args, signal) {
    const [operand, file = "-"] = args.operands;
    const format = formatOf(args, file);
    const limit = args.count("limit");
    const memory = memoryOf(args);
    const target = targetOf(args);
    if ("kv" in target) await checkDistinct(file, target.kv);
    const text = await queryOf(operand);

    await using db = await openTarget(args);
    const { Workspace } = await import("../sql/workspace.ts");
    const { runQuery } = await import("../sql/query.ts");
    const { printResult } = await import("../sql/print.ts");
    using workspace = await Workspace.open(memory, signal);
    const result = await runQuery(
      workspace,
      db,
      text,
      { fresh: args.has("fresh") },
      isBinary(format) ? "stored" : "printed",
    );
    await printResult(args, result, { file, format, limit });
  },
};

function memoryOf(args: Arguments): string {
  const text = args.text("memory") ?? MEMORY_DEFAULT;
  if (/^\d+(\.\d+)? ?[MGT]i?B$/i.test(text)) return text;
  throw new UsageError(`--memory must be a size such as 500MB or 4GB, not ${quoted(text)}.`);
}

async function queryOf(operand: string): Promise<string> {
  const text = operand === "-" ? await new Response(await readStream("-")).text() : operand;
  // DuckDB would take it for the end of the text, and run only what comes before.
  if (text.includes("\0")) throw new UsageError("The query has a NUL character in it. Save it as UTF-8.");
  return text;
}
