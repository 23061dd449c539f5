// A bulk writer over HTTP. All its writes travel in one request, so that one instance of the server sees them all.
import type { BulkWriter } from "../../actors/api/types.ts";
import type { BulkMessage, BulkPlan } from "../../actors/bulk/plan.ts";
import { invalid } from "../../storage/errors.ts";
import { MEDIA_TYPES } from "../wire/media_types.ts";
import { chunksOf } from "../wire/streams.ts";
import { toTypedJson } from "../wire/typed_json.ts";
import { arrowBytes, isArrow, plainRows } from "./rows.ts";
import type { Ask, Transport } from "./transport.ts";

/** `write` resolves once its rows are sent, so a refusal of them may come from a later call. */
export class RemoteBulkWriter implements BulkWriter {
  readonly #lines: WritableStreamDefaultWriter<Uint8Array>;
  readonly #send: () => Promise<BulkMessage>;
  #reply: Promise<BulkMessage> | undefined;
  /** The last call, which the next one waits for. It rejects, for good, once the request has failed. */
  #last: Promise<unknown> = Promise.resolve();
  #spent = false;

  constructor(transport: Transport, path: string, plan: BulkPlan, declared: Ask["query"]) {
    const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>();
    async function* body(): AsyncGenerator<Uint8Array | string> {
      yield `${toTypedJson(plan)}\n`;
      yield* chunksOf(readable);
    }
    this.#lines = writable.getWriter();
    const headers = { "content-type": MEDIA_TYPES.ndjson };
    const query = { ...declared, typed: true };
    const ask = { method: "POST", query, headers, body, repeat: "never", extraMs: Infinity } as const;
    this.#send = () => transport.json({ ...ask, path, signal: transport.closing });
  }

  async write(rows: unknown): Promise<void> {
    this.#checkUnspent();
    const text = isArrow(rows) ? undefined : toTypedJson(plainRows(rows));
    await this.#inTurn(async () => {
      const line = text ?? toTypedJson(await arrowBytes(rows as Parameters<typeof arrowBytes>[0]));
      await this.#lines.write(new TextEncoder().encode(`${line}\n`));
    });
  }

  async prepareCommit(): Promise<BulkMessage> {
    this.#checkUnspent();
    this.#spent = true;
    await this.#inTurn(() => this.#lines.close());
    return await this.#reply!;
  }

  #checkUnspent(): void {
    if (this.#spent) throw invalid("Cannot use the bulk writer: prepareCommit was called. Make a new writer.");
  }

  #inTurn(step: () => Promise<void>): Promise<unknown> {
    if (this.#reply === undefined) {
      this.#reply = this.#send();
      this.#reply.catch(() => {});
    }
    const reply = this.#reply;
    // The request's own failure says why the lines were not taken.
    const explain = async (error: unknown): Promise<void> => {
      await this.#lines.abort(error);
      await reply;
    };
    this.#last = this.#last.then(() => Promise.race([reply, step().catch(explain)]));
    return this.#last;
  }
}
