// The command on a real terminal, which util-linux's `script` provides.
import { freshet, Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";

Deno.test("a terminal gets a progress bar and tables, and no escape or binary from the data", async () => {
  await using box = new Sandbox();
  const onTerminal = (line: string) =>
    box.start(["script", "-qec", freshet(line).map((word) => `'${word}'`).join(" "), "/dev/null"]).ended;
  box.write("in.csv", "id,text\n1,\x1b[2J\x9b0m\n");

  assert.match((await onTerminal("import t in.csv")).stdout, /█{24} 100% +1 row.*Imported 1 row/s);
  assert.equal((await onTerminal("export t")).stdout, "id  text\r\n 1  \\u001b[2J\\u009b0m\r\n");
  for (const format of ["csv", "ndjson", "json"]) {
    assert.match(
      (await onTerminal(`export t --format ${format}`)).stdout,
      /^[ -~\r\n]*\\u001b\[2J\\u009b0m[ -~\r\n]*$/,
    );
  }
  assert.ok((await box.freshet("export t")).includes("\x1b[2J\x9b0m"), "a pipe gets the text as it is");
  for (const line of ["backup", "export t --format arrow"]) {
    const { code, stdout } = await onTerminal(line);
    assert.deepEqual([code, /binary/.test(stdout)], [2, true]);
  }
});
