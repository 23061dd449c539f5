import { systemHost } from "../../storage/host.ts";
import { openStore } from "../../storage/lake/open_store.ts";
import { assert, failure } from "../support/assert.ts";
import { MemoryStore } from "./memory_store.ts";
import { checkStore } from "./store_contract.ts";

const KEYS = { AWS_ACCESS_KEY_ID: "id", AWS_SECRET_ACCESS_KEY: "secret" };
const open = (location, variables = {}, host = systemHost) => openStore(location, host, (name) => variables[name]);

Deno.test("a folder keeps the store's contract, and so does the tests' store", async () => {
  const root = await Deno.makeTempDir();
  try {
    const store = open(`${root}/a lake/`);
    assert.equal(store.url, `file://${root}/a lake`);
    await checkStore(store);
    await failure("unavailable", () => store.put("t/database/under-a-file", new Uint8Array(1)));
  } finally {
    await Deno.remove(root, { recursive: true });
  }
  await checkStore(new MemoryStore());
});

Deno.test("a location that cannot work is refused at once, with the mend", async () => {
  const refusals = [
    ["data/lake", { DENO_DEPLOY: "true" }, /s3:\/\/bucket\/prefix/],
    ["gs://bucket", {}, /a folder or s3/],
    ["s3://", KEYS, /s3:\/\/bucket\/prefix/],
    ["s3://bucket/../other", KEYS, /s3:\/\/bucket\/prefix/],
    ["s3://bucket", {}, /AWS_ACCESS_KEY_ID/],
    ["s3://bucket", { ...KEYS, AWS_ENDPOINT_URL: "127.0.0.1:9" }, /http:\/\/host:port/],
  ];
  for (const [location, variables, mend] of refusals) {
    assert.match((await failure("invalid", () => open(location, variables))).message, mend);
  }
  assert.equal(open("s3://bucket//a/b/", { ...KEYS, DENO_DEPLOY: "true" }).url, "s3://bucket/a/b");
});

Deno.test("S3 is asked again after a 5xx, and a refusal or a missing bucket is not taken for a missing file", async () => {
  const replies = [];
  await using server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, () => {
    const [status, body] = replies.shift();
    return new Response(body, { status });
  });
  const host = { ...systemHost, random: () => 0 };
  const store = open("s3://bucket", { ...KEYS, AWS_ENDPOINT_URL: `http://127.0.0.1:${server.addr.port}` }, host);
  replies.push([503, ""], [500, ""], [200, "x"]);
  assert.equal((await store.get("file")).length, 1);
  replies.push([503, ""], [503, ""], [503, ""]);
  await failure("unavailable", () => store.get("file"));
  for (const [status, code] of [[403, "AccessDenied"], [404, "NoSuchBucket"]]) {
    replies.push([status, `<Error><Code>${code}</Code></Error>`]);
    assert.ok((await failure("unavailable", () => store.get("file"))).message.includes(code));
  }
  assert.equal(replies.length, 0);
});
