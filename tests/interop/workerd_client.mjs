// A Cloudflare Worker that uses the bundled client. Each path is one trial, and answers with what it found.
import { env } from "cloudflare:workers";
import { connect } from "./client.js";

// Made outside any request, as a Worker's author would, and shared by all.
const db = connect(env.SERVER, { token: env.TOKEN });
const table = db.table("things");

const TRIALS = {
  async write() {
    await db.createTable({ name: "things", columns: { id: "int64", blob: "bytes?" }, primaryKey: ["id"] });
    return await table.insert({ id: 2n ** 60n, blob: new Uint8Array([0, 255]) });
  },
  async read() {
    const { id, blob } = await table.get({ id: 2n ** 60n });
    return [String(id), [...blob], (await Array.fromAsync(table.scan())).length];
  },
  async upload() {
    const imported = await table.import(new Blob(["id\n1\n2\n"]).stream(), { format: "csv" });
    const plan = await table.planBulk({ statistics: await table.bulkStatistics([{ id: 3 }]) });
    const writer = table.bulkWriter(plan);
    await writer.write([{ id: 3 }]);
    const committed = await table.commitBulk(plan, [await writer.prepareCommit()]);
    return [imported.changed, committed.rows];
  },
  async follow() {
    for await (const page of table.changes({ from: "latest", follow: true, consumer: "worker" })) {
      await page.ack();
      if (page.changes.length > 0) return page.changes.map(({ op }) => op);
      await table.upsert({ id: 1 });
    }
  },
  async transact() {
    const { unchanged } = await table.delete({ id: 1 }, { if: { blob: { isNull: false } } });
    const claim = db.atomic().check(table, { id: 1 }, {}).insert(table, { id: 9 }, { returning: true });
    const { results } = await claim.commit();
    return [unchanged, results[1].returned[0].id === 9n, await claim.commit()];
  },
  async refusal() {
    return await table.upsert({ id: "x" }).catch(({ code, details }) => [code, details.column]);
  },
  async redirect() {
    const moved = connect(`${env.SERVER}/moved`, { token: env.TOKEN, retries: 0 });
    return await moved.listTables().catch(({ code, message }) => [code, message]);
  },
};

export default {
  async fetch(request) {
    try {
      return Response.json(await TRIALS[new URL(request.url).pathname.slice(1)]());
    } catch (error) {
      return Response.json({ threw: error.stack });
    }
  },
};
