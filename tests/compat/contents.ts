// Everything that a user can read of a database, as JSON, for comparing with what a fixture held when it was made.

function plain(value) {
  const text = JSON.stringify(value, (_, part) => {
    if (typeof part === "bigint") return `${part}n`;
    return part instanceof Uint8Array ? [...part] : part;
  });
  return JSON.parse(text);
}

export async function changesOf(table, options) {
  const pages = await Array.fromAsync(table.changes(options));
  // Later releases may add fields to a change.
  const changes = pages.flatMap((page) => page.changes).map((change) => {
    const { id, op, before, after, partition, bucket, offset, time } = change;
    return [id, op, before, after, partition.specId, partition.values, bucket, offset, time];
  });
  return plain(changes);
}

export async function contentsOf(db) {
  const tables = {};
  for (const name of await db.listTables()) {
    const table = db.table(name);
    tables[name] = {
      columns: (await table.describe()).definition.columns,
      partitions: (await table.partitions()).map(({ specId, values, buckets }) => [specId, values, buckets]),
      rows: plain(await Array.fromAsync(table.scan())),
      changes: await changesOf(table, { from: "earliest" }),
    };
  }
  return tables;
}
