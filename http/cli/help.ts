// The text of --help, made from what the commands declare.
import { type Command, COMMON_OPTIONS, type Option } from "./command.ts";

function section(title: string, lines: readonly (readonly [string, string])[]): string {
  const width = Math.max(...lines.map(([left]) => left.length));
  return [`${title}:`, ...lines.map(([left, right]) => `  ${left.padEnd(width)}  ${right}`)].join("\n");
}

function optionLines(options: Readonly<Record<string, Option>>): [string, string][] {
  return Object.entries(options).map(([name, { value, help }]) => [`--${name}${value ? ` ${value}` : ""}`, help]);
}

export function overviewHelp(commands: readonly Pick<Command, "name" | "summary">[]): string {
  return [
    "Freshet: streaming tables on Deno KV.",
    "Usage: freshet <command> [options]",
    section("Commands", commands.map(({ name, summary }) => [name, summary])),
    section("Options", [
      ...optionLines(COMMON_OPTIONS),
      ["--help", "explain a command, with examples"],
      ["--version", "print the version"],
    ]),
    "To begin:\n  freshet import orders orders.csv\n  freshet serve",
  ].join("\n\n");
}

export function commandHelp({ name, operands, summary, about, options, examples }: Command): string {
  const own = optionLines(options);
  return [
    `Usage: ${["freshet", name, ...operands].join(" ")} [options]`,
    `${summary}.${about ? `\n${about}` : ""}`,
    own.length > 0 && section("Options", own),
    section("Common options", optionLines(COMMON_OPTIONS)),
    ["Examples:", ...examples.map((example) => `  ${example}`)].join("\n"),
  ].filter(Boolean).join("\n\n");
}
