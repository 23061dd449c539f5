// Three real servers move money between the accounts of two tables, while each is killed again and again. A transfer is
// one atomic commit: it credits the payees, writes a ledger row for each, and debits the payer if the balance allows.
import { range } from "../engine/world.ts";
import { assert } from "../support/assert.ts";
import { scan } from "../support/site.ts";
import { checkOffsets, startCluster } from "./cluster.ts";
import { equal } from "./support.ts";

const TABLES = ["checking", "savings"];
const IDS = range(16);
const OPENING = 100;
const ACCOUNTS = TABLES.flatMap((table) => IDS.map((id) => ({ table, id, name: `${table} ${id}` })));
const BALANCES = {
  columns: { id: "int32", balance: "int32" },
  primaryKey: ["id"],
  buckets: 8,
  merge: { engine: "aggregate", functions: { balance: "sum" } },
};
const LEDGER = {
  name: "ledger",
  columns: { transfer: "string", from: "string", to: "string", amount: "int32" },
  buckets: 4,
  bucketKey: ["transfer"],
};
/** So many payees are in more buckets than one commit to a remote KV can check. */
const MANY_PAYEES = 10;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const below = (bound) => Math.floor(Math.random() * bound);

/** It asks for about as much as an account opens with, so that many are refused. */
function randomTransfer(id, payeeCount) {
  const others = [...ACCOUNTS];
  const [payer, ...payees] = range(1 + payeeCount).map(() => others.splice(below(others.length), 1)[0]);
  const legs = payees.map((payee) => ({ payee, amount: 1 + below(1.5 * OPENING / payeeCount) }));
  const ledgerRows = legs.map(({ payee, amount }) => ({ transfer: id, from: payer.name, to: payee.name, amount }));
  return { id, payer, legs, ledgerRows };
}

function commitTransfer(db, { id, payer, legs, ledgerRows }) {
  const atomic = db.atomic();
  for (const { payee, amount } of legs) atomic.patch(payee.table, { id: payee.id, balance: amount });
  const total = sum(legs.map(({ amount }) => amount));
  // The debit comes last, so that a refusal has steps to undo.
  return atomic.append("ledger", ledgerRows)
    .patch(payer.table, { id: payer.id, balance: -total }, { if: { balance: { gte: total } }, returning: true })
    .commit({ idempotencyKey: id });
}

/** A scan is no snapshot of two tables, but a commit that adds 0 to every account and returns them is. */
async function balancesAtOneMoment(db) {
  const nothing = IDS.map((id) => ({ id, balance: 0 }));
  const atomic = TABLES.reduce((atomic, table) => atomic.patch(table, nothing, { returning: true }), db.atomic());
  return (await atomic.commit()).results.flatMap(({ returned }) => returned.map(({ balance }) => balance));
}

/** What the ledger's rows add to an account, one by one. A transfer debits its payer once. */
function movesOf(ledger, { name }) {
  const credits = ledger.filter(({ to }) => to === name).map(({ amount }) => amount);
  const paid = Map.groupBy(ledger.filter(({ from }) => from === name), ({ transfer }) => transfer);
  return [...credits, ...paid.values().map((rows) => -sum(rows.map(({ amount }) => amount)))];
}

function checkHistory(account, changes, moves) {
  const balances = changes.filter(({ after }) => after.id === account.id).map(({ after }) => after.balance);
  assert(balances.every((balance) => balance >= 0), `a balance was negative: ${account.name}`);
  const steps = balances.slice(1).map((balance, nth) => balance - balances[nth]).filter((step) => step !== 0);
  equal(steps.sort(), moves.toSorted(), `the changelog differs from the ledger: ${account.name}`);
}

async function audit(cluster, feeds, made) {
  const inOrder = (rows) => rows.map(({ transfer, from, to, amount }) => `${transfer} ${from} ${to} ${amount}`).sort();
  await Promise.all(Object.values(feeds).map(({ read }) => read()));
  for (const { changes } of Object.values(feeds)) checkOffsets(changes);
  const ledger = feeds.ledger.changes.map(({ after }) => after);
  const acknowledged = inOrder(made.flatMap(({ ledgerRows }) => ledgerRows));
  equal(inOrder(ledger), acknowledged, "the ledger does not have exactly the acknowledged transfers");
  for (const account of ACCOUNTS) checkHistory(account, feeds[account.table].changes, movesOf(ledger, account));
  const balances = ACCOUNTS.map((account) => OPENING + sum(movesOf(ledger, account)));
  for (const db of cluster.clients()) {
    equal(inOrder(await scan(db.table("ledger"))), acknowledged);
    const rows = await Promise.all(TABLES.map((table) => db.table(table).getMany(IDS.map((id) => ({ id })))));
    equal(rows.flat().map(({ balance }) => balance), balances, "the balances differ from the ledger");
  }
}

/** Returns how many transfers were made, refused and found to have landed, and how often the total was checked. */
export async function transferDrill({ options, kills, callsPerKill, callers = 6 }) {
  await using cluster = await startCluster(options);
  const { onAnyServer } = cluster;
  const [first] = cluster.clients();
  await first.createTable(LEDGER);
  for (const name of TABLES) {
    await (await first.createTable({ name, ...BALANCES })).upsert(IDS.map((id) => ({ id, balance: OPENING })));
  }
  const made = [];
  const tally = { refused: 0, duplicates: 0, totalsChecked: 0 };

  async function caller(name) {
    for (let call = 0; cluster.going; call++) {
      const transfer = randomTransfer(`${name}-${call}`, (name + call) % 2 === 0 ? 1 : MANY_PAYEES);
      const send = () => onAnyServer((db) => commitTransfer(db, transfer));
      const result = await send();
      if (!result.ok) {
        equal(result, { ok: false, step: transfer.legs.length + 1, row: 0 });
        tally.refused++;
        continue;
      }
      made.push(transfer);
      if (result.duplicate) tally.duplicates++;
      // Few kills fall between a commit and its reply, so some replies are treated as lost.
      if (made.length % 4 !== 0) continue;
      const { duplicate, results } = await send();
      assert(duplicate, "a repeat was not known for one");
      equal(results.at(-1).returned, result.results.at(-1).returned);
    }
  }

  async function checkTotal() {
    equal(sum(await onAnyServer(balancesAtOneMoment)), OPENING * ACCOUNTS.length, "the total has changed");
    tally.totalsChecked++;
  }

  const feeds = Object.fromEntries([...TABLES, "ledger"].map((name) => [name, cluster.feedOf(name)]));
  await cluster.run([
    cluster.killInTurn({ kills, callsPerKill, calls: () => made.length }),
    cluster.repeat(checkTotal),
    ...Object.values(feeds).map(({ read }) => cluster.repeat(read, 200)),
    cluster.repeat(() => onAnyServer((db) => db.maintain({ budgetMs: 50 })), 200),
    ...range(callers).map(caller),
  ]);
  await checkTotal();
  await audit(cluster, feeds, made);
  assert(tally.refused > 0, "no transfer was refused");
  assert(cluster.inDoubt > 0, "no call met a killed server");
  return { made: made.length, ...tally, inDoubt: cluster.inDoubt };
}
