// One long poll for many feeds, so that a client which follows many things needs one connection. It is answered as soon
// as any of them has changes. Its tables are in its body, so the caller's rights are checked for each feed.
import { changesIn, type FeedPage, schemaNameOf } from "../../actors/feed/page.ts";
import { willPass } from "../../storage/errors.ts";
import { MIB } from "../../storage/limits.ts";
import { z } from "../../storage/schema/zod.ts";
import { demand } from "../access.ts";
import { type Api, JSON_HEADERS, type RouteCall } from "../api.ts";
import type { Holder } from "../bodies.ts";
import { joinedReply, pageJson } from "../page_text.ts";
import { STATUS_OF_CODE, toWireError } from "../wire/errors.ts";
import { SHARED_FEEDS_MAX } from "../wire/limits.ts";
import { streamOf } from "../wire/streams.ts";
import { catchUp, freshField } from "./fresh.ts";
import { int64Form, untouchedObject } from "./params.ts";
import { pollPage, schemaField, waitField, type Waiting, WAITING_BODY } from "./polls.ts";
import { changePageShape, errorShape } from "./shapes.ts";

/** Once the reply has this much, later pages are left out. */
const REPLY_BYTES = 8 * MIB;

const feedShape = z.strictObject({
  table: z.string(),
  from: z.string().optional(),
  columns: z.array(z.string()).optional(),
  where: untouchedObject.optional(),
  limit: z.number().optional(),
  schema: schemaField,
  fresh: freshField,
});
const pollShape = z.strictObject({ feeds: z.array(feedShape).min(1).max(SHARED_FEEDS_MAX), wait: waitField });

type FeedAsked = z.output<typeof feedShape>;
type Json = string | Uint8Array<ArrayBuffer>;

/** The result of a feed that the caller should ask for again. */
const ASK_AGAIN = "null";

/** The reads of one request. The first that has something to tell ends the sleep of the others. */
class FeedReads {
  readonly #cut = new AbortController();
  readonly #allAsleep = Promise.withResolvers<"asleep">();
  readonly #sleepers = new Set<FeedAsked>();
  #bytes = 0;
  #hasNews = false;
  #passingFailure: unknown;
  /** One for each feed. It never rejects. */
  readonly results: Promise<Json[]>;

  constructor(
    private readonly call: RouteCall,
    private readonly feeds: readonly FeedAsked[],
    private readonly seconds: number | undefined,
  ) {
    this.results = Promise.all(feeds.map((feed) => this.#resultOf(feed)));
  }

  /** Resolves once every feed sleeps, which may be never. */
  get allAsleep(): Promise<"asleep"> {
    return this.#allAsleep.promise;
  }

  cut(): void {
    this.#cut.abort();
  }

  /** A failure that will pass is the whole request's, so that the caller backs off, unless that would withhold news. */
  throwIfOnlyFailed(): void {
    if (this.#passingFailure !== undefined && !this.#hasNews) throw this.#passingFailure;
  }

  async #resultOf(feed: FeedAsked): Promise<Json> {
    try {
      return this.#pageResult(feed, await this.#read(feed));
    } catch (error) {
      return this.#failureResult(error);
    }
  }

  async #read(feed: FeedAsked): Promise<FeedPage> {
    const { call } = this;
    const { table: name, fresh, ...query } = feed;
    demand(call.grant, ["read"], name);
    const table = call.reach.table(name);
    if (fresh) await catchUp(call, table);
    const read = (waiting?: Waiting): Promise<FeedPage> => {
      const onIdle = (page: FeedPage): void => {
        waiting?.onIdle?.(page);
        this.#noteAsleep(feed);
      };
      return table.readChanges({ ...query, ...waiting && { ...waiting, onIdle } });
    };
    return await pollPage(call, this.seconds, read, this.#cut.signal);
  }

  #noteAsleep(feed: FeedAsked): void {
    this.#sleepers.add(feed);
    if (this.#sleepers.size === this.feeds.length && !this.#cut.signal.aborted) this.#allAsleep.resolve("asleep");
  }

  #pageResult(feed: FeedAsked, page: FeedPage): Json {
    const hasChanges = changesIn(page) > 0;
    const isAltered = feed.schema !== undefined && feed.schema !== schemaNameOf(page);
    if (hasChanges || isAltered || !page.caughtUp) this.cut();
    // A feed that is still behind has moved its cursor, even if it has found no changes.
    if (hasChanges || isAltered || (!page.caughtUp && !this.#sleepers.has(feed))) this.#hasNews = true;
    if (hasChanges && this.#bytes >= REPLY_BYTES) return ASK_AGAIN;
    const text = pageJson(this.call, page);
    this.#bytes += text.length;
    return text;
  }

  #failureResult(error: unknown): Json {
    this.cut();
    if (willPass(error)) {
      this.#passingFailure ??= error;
      return ASK_AGAIN;
    }
    this.#hasNews = true;
    const told = toWireError(error, this.call.context.env.id);
    if (STATUS_OF_CODE[told.code] >= 500) this.call.failedLate(error);
    return JSON.stringify({ error: told });
  }
}

function replyOf(results: readonly Json[]): Response {
  return joinedReply(['{"results":[', ...results.flatMap((result, at) => at === 0 ? [result] : [",", result]), "]}"]);
}

/**
 * Sends the status now, and the results when they come. Until a reply has begun, Deno does not notice that a caller has
 * left, unless the body came in one read with the headers. A client gives up its poll whenever a follower joins it, and
 * each such poll would keep all its places until its wait was over.
 */
function begunReply(call: RouteCall, reads: FeedReads): Response {
  // The feeds are held for as long as they sleep, so the body keeps its share of the budget.
  const exchange = call.context.env;
  const share: Holder = { heldBytes: exchange.heldBytes };
  exchange.heldBytes = 0;
  const results = reads.results.finally(() => call.services.bodies.release(share));
  async function* chunks(): AsyncGenerator<Uint8Array> {
    yield await replyOf(await results).bytes();
  }
  return new Response(streamOf(chunks(), () => reads.cut()), { headers: JSON_HEADERS });
}

export function addSharedPollRoute(api: Api): void {
  api.route("post", "/v1/changes", {
    id: "pollChanges",
    summary: "Read a page of each of several feeds, waiting until any has changes",
    need: "token",
    needText: "Needs a token that can read each feed's table. A feed that it cannot read has an error as its result.",
    query: { int64: int64Form },
    body: pollShape,
    reply: z.object({
      results: z.array(z.union([changePageShape, errorShape, z.null()]))
        .describe(
          "One for each feed. Null where the reply had no room for the page, or the server was too busy: ask again.",
        ),
    }),
  }, async (call) => {
    const { feeds, wait } = await call.json(pollShape, WAITING_BODY);
    const reads = new FeedReads(call, feeds, wait);
    const outcome = await Promise.race([reads.results, reads.allAsleep]);
    if (outcome === "asleep") return begunReply(call, reads);
    reads.throwIfOnlyFailed();
    return replyOf(outcome);
  });
}
