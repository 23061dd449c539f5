// A lake in an S3 bucket, set up by the usual AWS_* variables.
import { AwsClient } from "npm:aws4fetch@1.0.20";
import { invalid } from "../errors.ts";
import { type Host, sleep } from "../host.ts";
import { type ByteRange, type ObjectStore, storeUnavailable } from "./object_store.ts";

const ATTEMPTS_MAX = 3;
/** Cloudflare R2 takes one write a second to a key, and answers others with 429. Several instances may be in line. */
const THROTTLED_MS = 1000;
const THROTTLED_ATTEMPTS_MAX = 6;
const REQUEST_MS = 30_000;
/** An upload gets a millisecond more for each of these: 256 KB a second at the slowest. */
const UPLOAD_BYTES_PER_MS = 256;

interface Reply {
  status: number;
  body: Uint8Array;
  /** The bucket's region, if a header names it. */
  region: string | null;
}

interface S3Request {
  method: "GET" | "PUT" | "DELETE";
  headers?: Record<string, string>;
  body?: Uint8Array;
}

export class S3Store implements ObjectStore {
  readonly url: string;
  readonly #client: AwsClient;
  readonly #bucketUrl: string;
  readonly #region: string;
  /** Empty, or ending in `/`. */
  readonly #prefix: string;

  /** `location` is `s3://bucket/prefix`, and `variable` reads the environment. */
  constructor(location: string, variable: (name: string) => string | undefined, private readonly host: Host) {
    const [bucket, ...folders] = location.slice("s3://".length).split("/");
    const parts = folders.filter((part) => part !== "");
    if (!/^[\w.-]+$/.test(bucket) || parts.some((part) => part === "." || part === "..")) {
      throw invalid(`Cannot open the lake ${JSON.stringify(location)}: write it as s3://bucket/prefix.`);
    }
    const accessKeyId = variable("AWS_ACCESS_KEY_ID");
    const secretAccessKey = variable("AWS_SECRET_ACCESS_KEY");
    if (!accessKeyId || !secretAccessKey) {
      throw invalid(`Cannot open the lake ${location}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.`);
    }
    const region = variable("AWS_REGION") || variable("AWS_DEFAULT_REGION") || "us-east-1";
    const sessionToken = variable("AWS_SESSION_TOKEN") || undefined;
    this.url = ["s3:/", bucket, ...parts].join("/");
    this.#client = new AwsClient({ accessKeyId, secretAccessKey, sessionToken, region, service: "s3" });
    this.#bucketUrl = bucketUrl(bucket, region, variable("AWS_ENDPOINT_URL_S3") || variable("AWS_ENDPOINT_URL"));
    this.#prefix = parts.map((part) => `${part}/`).join("");
    this.#region = region;
  }

  async get(path: string, range?: ByteRange): Promise<Uint8Array | null> {
    const headers = range && { range: `bytes=${range.start}-${range.end - 1}` };
    const reply = await this.#send("read", path, this.#objectUrl(path), { method: "GET", headers });
    if (isMissingKey(reply)) return null;
    if (reply.status === 416) return new Uint8Array();
    this.#expectSuccess("read", path, reply);
    return range && reply.status !== 206 ? reply.body.subarray(range.start, range.end) : reply.body;
  }

  async put(path: string, body: Uint8Array): Promise<void> {
    this.#expectSuccess("write", path, await this.#send("write", path, this.#objectUrl(path), { method: "PUT", body }));
  }

  async delete(path: string): Promise<void> {
    const reply = await this.#send("delete", path, this.#objectUrl(path), { method: "DELETE" });
    if (!isMissingKey(reply)) this.#expectSuccess("delete", path, reply);
  }

  async *list(folder: string): AsyncIterable<string> {
    const prefix = encodeURIComponent(`${this.#prefix}${folder}/`);
    const first = `${this.#bucketUrl}?list-type=2&delimiter=%2F&prefix=${prefix}`;
    let token: string | undefined;
    do {
      const url = token ? `${first}&continuation-token=${encodeURIComponent(token)}` : first;
      const reply = await this.#send("list", folder, url, { method: "GET" });
      this.#expectSuccess("list", folder, reply);
      for (const key of elements(reply, "Key")) {
        if (!key.endsWith("/")) yield key.slice(this.#prefix.length);
      }
      token = elements(reply, "IsTruncated")[0] === "true" ? elements(reply, "NextContinuationToken")[0] : undefined;
    } while (token);
  }

  #objectUrl(path: string): string {
    return `${this.#bucketUrl}/${(this.#prefix + path).split("/").map(encodeURIComponent).join("/")}`;
  }

  /** Every request that we make is safe to repeat. */
  async #send(action: string, path: string, url: string, request: S3Request): Promise<Reply> {
    for (let attempt = 1;; attempt++) {
      let waitMs = this.host.random() * 100 * 2 ** attempt;
      try {
        const reply = await this.#sendOnce(url, request);
        const isThrottled = reply.status === 429;
        if (reply.status < 500 && !isThrottled) return reply;
        if (attempt >= (isThrottled ? THROTTLED_ATTEMPTS_MAX : ATTEMPTS_MAX)) return reply;
        if (isThrottled) waitMs += THROTTLED_MS;
      } catch (error) {
        if (attempt >= ATTEMPTS_MAX) throw storeUnavailable(action, `${this.url}/${path}`, error);
      }
      await sleep(this.host, waitMs);
    }
  }

  async #sendOnce(url: string, { method, headers, body }: S3Request): Promise<Reply> {
    const deadline = new AbortController();
    const ms = Math.round(REQUEST_MS + (body?.length ?? 0) / UPLOAD_BYTES_PER_MS);
    const cancel = this.host.timer(ms, () => deadline.abort(new Error(`no reply within ${ms} ms`)));
    try {
      const init = { method, headers, body: body as BodyInit | undefined };
      const response = await fetch(await this.#client.sign(url, init), { signal: deadline.signal, redirect: "manual" });
      const region = response.headers.get("x-amz-bucket-region");
      return { status: response.status, body: new Uint8Array(await response.arrayBuffer()), region };
    } finally {
      cancel();
    }
  }

  #expectSuccess(action: string, path: string, reply: Reply): void {
    if (reply.status >= 200 && reply.status < 300) return;
    const words = [`S3 answered ${reply.status}`, ...elements(reply, "Code"), ...elements(reply, "Message")];
    let reason = words.join(", ").replace(/\.$/, "");
    const region = regionIn(reply);
    if (region && region !== this.#region) {
      reason += `. The bucket is in the region ${region}, not ${this.#region}: set AWS_REGION=${region}`;
    }
    throw storeUnavailable(action, `${this.url}/${path}`, reason);
  }
}

/** Other servers take the bucket in the path, and so must AWS for a name with a dot, which its certificate lacks. */
function bucketUrl(bucket: string, region: string, endpoint: string | undefined): string {
  if (!endpoint) {
    return bucket.includes(".")
      ? `https://s3.${region}.amazonaws.com/${bucket}`
      : `https://${bucket}.s3.${region}.amazonaws.com`;
  }
  if (!/^https?:\/\//.test(endpoint) || !URL.canParse(endpoint)) {
    throw invalid(
      `Cannot use the S3 endpoint ${JSON.stringify(endpoint)}: write it as https://host or http://host:port.`,
    );
  }
  return `${endpoint.replace(/\/+$/, "")}/${bucket}`;
}

/** The region that a refusal names: in a header, in an element of its own, or as part of the endpoint to use. */
function regionIn(reply: Reply): string | undefined {
  const inEndpoint = /\bs3[.-]([a-z]+(?:-[a-z]+)+-\d+)\.amazonaws\./.exec(elements(reply, "Endpoint")[0] ?? "")?.[1];
  const region = reply.region ?? elements(reply, "Region")[0] ?? inEndpoint;
  return region && /^[\w-]{1,40}$/.test(region) ? region : undefined;
}

function isMissingKey(reply: Reply): boolean {
  return reply.status === 404 && elements(reply, "Code")[0] !== "NoSuchBucket";
}

const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

/** The text of every XML element of that name. S3's replies have no attributes or CDATA on those that we read. */
function elements(reply: Reply, name: string): string[] {
  const matches = new TextDecoder().decode(reply.body).matchAll(new RegExp(`<${name}>([^<]*)</${name}>`, "g"));
  return Array.from(matches, ([, text]) =>
    text.replace(
      /&(?:#(x[\da-fA-F]+|\d+)|(amp|lt|gt|quot|apos));/g,
      (_, code, entity) => code ? String.fromCodePoint(Number(`0${code}`)) : ENTITIES[entity],
    ));
}
