// The text of --help, made from what the commands declare.
import { flagLines, section } from "../flags.ts";
import { type Command, COMMON_FLAGS } from "./command.ts";

export function overviewHelp(commands: readonly Pick<Command, "name" | "summary">[]): string {
  return [
    "Freshet: streaming tables on Deno KV.",
    "Usage: freshet <command> [options]",
    section("Commands", commands.map(({ name, summary }) => [name, summary])),
    section("Options", [
      ...flagLines(COMMON_FLAGS),
      ["--help", "explain a command, with examples"],
      ["--version", "print the version"],
    ]),
    "To begin:\n  freshet import orders orders.csv\n  freshet serve",
  ].join("\n\n");
}

export function commandHelp({ name, operands, summary, about, flags, examples }: Command): string {
  const own = flagLines(flags);
  return [
    `Usage: ${["freshet", name, ...operands].join(" ")} [options]`,
    `${summary}.${about ? `\n${about}` : ""}`,
    own.length > 0 && section("Options", own),
    section("Common options", flagLines(COMMON_FLAGS)),
    ["Examples:", ...examples.map((example) => `  ${example}`)].join("\n"),
  ].filter(Boolean).join("\n\n");
}
