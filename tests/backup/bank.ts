// Tables of balances whose total no atomic commit changes, and ways to act between the calls that a backup makes.
import { keyDigest } from "../../actors/metadata/job_records.ts";
import { tableFromArrays } from "../../storage/formats/arrow/lib.ts";
import { recordOf } from "../../storage/kv/records.ts";
import { range, test } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { alongside, scan, type Site } from "../support/site.ts";
import { backUp, COUNTS, restored } from "./support.ts";

/** Transfers use this row, and jobs the rows from 0 up. */
const BALANCE = -1;

export async function createAccounts(db, names: string[], more = {}): Promise<void> {
  for (const name of names) await db.createTable({ ...COUNTS, name, ...more });
}

/** The first table pays 1 to each of the others. */
export async function transfer(db, [payer, ...payees]: string[], options?) {
  const commit = db.atomic().upsert(db.table(payer), { id: BALANCE, n: -payees.length });
  for (const name of payees) commit.upsert(db.table(name), { id: BALANCE, n: 1 });
  const result = await commit.commit(options);
  assert(result.ok);
  return result;
}

export function balances(db, names: string[]): Promise<number[]> {
  return Promise.all(names.map(async (name) => (await db.table(name).get({ id: BALANCE }))?.n ?? 0));
}

export async function total(db, names: string[]): Promise<number> {
  return (await balances(db, names)).reduce((sum, n) => sum + n, 0);
}

export async function jobRows(table) {
  return (await scan(table)).filter(({ id }) => id !== BALANCE);
}

/** Runs `before`, with the call's number, ahead of each KV call that fixes the backup's moments, one call at a time. */
export async function backUpAmid(site: Site, before: (call: number) => unknown) {
  let calls = 0;
  let isCapturing = true;
  let last: Promise<unknown> = Promise.resolve();
  const link = (_kind, call) => last = last.then(() => isCapturing && before(calls++)).then(call);
  const parts = [];
  for await (const part of (await site.open({ link })).backup()) {
    isCapturing = false;
    parts.push(part);
  }
  return { backup: await new Blob(parts).bytes(), calls };
}

/** An import with a key, which adds 1 to the row `id` at each step. An Arrow table is a chunk of its own. */
export class SteppedImport {
  readonly #chunk;
  #chunks = 0;
  #go = Promise.withResolvers<boolean>();
  #stored = Promise.withResolvers<void>();
  readonly #ended: Promise<unknown>;

  constructor(private readonly table, private readonly id: number) {
    this.#chunk = tableFromArrays({ id: Int32Array.of(id), n: Int32Array.of(1) });
    this.#ended = table.import(this.#source(), {
      idempotencyKey: `file ${id}`,
      onProgress: () => this.#stored.resolve(),
    });
  }

  async *#source() {
    while (await this.#go.promise) {
      this.#go = Promise.withResolvers();
      yield this.#chunk;
    }
  }

  async step(): Promise<void> {
    this.#chunks++;
    this.#stored = Promise.withResolvers();
    this.#go.resolve(true);
    await Promise.race([this.#stored.promise, this.#ended]);
  }

  async finish(): Promise<void> {
    this.#go.resolve(false);
    await this.#ended;
  }

  /** In a restored copy, only its open batch may be in doubt, and a repeat must store each chunk once. */
  async checkResumes(copy): Promise<void> {
    const table = copy.table(this.table.name);
    const { blobs, keys } = await copy.engine.router.table(table.name).actor.refresh();
    const name = keyDigest(`file ${this.id}`);
    const [open, finished] = await blobs.store.getMany([keys.named("job", name), keys.named("finishedJob", name)]);
    const { batch } = recordOf(open) ?? recordOf(finished) ?? { batch: 0 };
    const stored = (await table.get({ id: this.id }))?.n ?? 0;
    assert(stored === batch || (open.value && stored === batch + 1), `${stored} chunks are stored at batch ${batch}`);
    await table.import(range(this.#chunks).map(() => this.#chunk), { idempotencyKey: `file ${this.id}` });
    assert.equal((await table.get({ id: this.id })).n, this.#chunks);
  }
}

/** One import for each name, which has stored its first chunk. */
export async function startImports(db, names: string[]): Promise<SteppedImport[]> {
  const imports = names.map((name, id) => new SteppedImport(db.table(name), id));
  await stepAll(imports);
  return imports;
}

export async function stepAll(imports: SteppedImport[]): Promise<void> {
  for (const job of imports) await job.step();
}

export async function checkAllResume(imports: SteppedImport[], copy): Promise<void> {
  for (const job of imports) {
    await job.finish();
    await job.checkResumes(copy);
  }
}

/** Backs up a real KV, of each kind, while transfers over all those tables go on. */
export function testLiveTransfers(names: string[]): void {
  for (const local of [true, false]) {
    test(`transfers over ${names.length} tables on a ${local ? "local" : "remote"} KV keep their total`, async (world) => {
      const [{ db }, other] = [await world.open({ local }), await world.open({ local })];
      await createAccounts(db, names);
      await transfer(db, names);
      const { copy } = await restored(await alongside([() => transfer(db, names)], () => backUp(other.db)));
      const [paid, ...received] = await balances(copy, names);
      assert(paid < 0);
      assert.deepEqual(received, received.map(() => -paid / received.length));
    });
  }
}
