// What `delete` and `erase` refuse before they open a database.
import { Arguments } from "../../http/cli/command.ts";
import { deleteRows, erase } from "../../http/cli/commands/remove.ts";
import { UsageError } from "../../http/flags.ts";
import { assert } from "../support/assert.ts";

Deno.test("delete and erase refuse an empty or unfinished condition, in a dry run too", async () => {
  const cases: [string[], RegExp][] = [
    [[], /needs a condition/],
    [["--where", " { } "], /needs a condition/],
    [["--where", "email!="], /has no value/],
    [["--where", "id=1", "--where", "email ^= "], /has no value/],
    [["--where", "email"], /Cannot read --where/],
  ];
  for (const command of [deleteRows, erase]) {
    for (const [words, message] of cases) {
      for (const more of [[], ["--dry-run"]]) {
        const args = new Arguments(command, ["t", "--kv", ":memory:", ...words, ...more]);
        await assert.rejects(
          command.run(args, new AbortController().signal),
          (error) => error instanceof UsageError && message.test(error.message),
        );
      }
    }
  }
});
