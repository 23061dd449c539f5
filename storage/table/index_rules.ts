// Adding, dropping and finishing a table's indexes. Creating a table and altering one both ask here.
import { invalid, tooLarge } from "../errors.ts";
import { INDEXES_MAX } from "../limits.ts";
import { ORDERED_KINDS } from "../schema/types.ts";
import { show, showAll } from "../schema/untrusted.ts";
import { checkKind, distinctColumns } from "./column_rules.ts";
import { currentColumns, type IndexData, type Indexing, isKeyed, type MetadataData } from "./metadata_data.ts";

const NO_INDEXING: Indexing = { version: 0, settled: 0, indexes: [] };

/** Those that users know of. */
export function namedIndexes(indexes: readonly IndexData[]): IndexData[] {
  return indexes.filter(({ isForTtl }) => !isForTtl);
}

function checkIndexable(data: MetadataData, field: string): void {
  if (!isKeyed(data)) {
    throw invalid(`${field} is for primary-key tables, and this is a log. Leave it out.`, { field });
  }
  if (data.changelog === "wal") {
    const why = 'a table with changelog: "wal" writes without reading the row that an index would have to take out';
    throw invalid(`${field} cannot be used: ${why}. Use a table with changelog: "full".`, { field });
  }
}

function checkNoDirection(data: MetadataData, names: readonly string[], field: string): void {
  const isColumn = (name: string): boolean => currentColumns(data).some((column) => column.name === name);
  const directed = names.find((name) => /[ :](asc|desc)$/i.test(name) && !isColumn(name));
  if (directed === undefined) return;
  throw invalid(`${field} names ${show(directed)}. Give the column's name alone: an index serves both directions.`);
}

/** The table's indexing with those indexes added, yet to be built. `field` is where the user named them. */
export function withIndexes(
  data: MetadataData,
  added: Readonly<Record<string, readonly string[]>>,
  field: string,
): Indexing | undefined {
  if (Object.keys(added).length === 0) return data.indexing;
  checkIndexable(data, field);
  const indexing = data.indexing ?? NO_INDEXING;
  const count = namedIndexes(indexing.indexes).length + Object.keys(added).length;
  if (count > INDEXES_MAX) {
    throw tooLarge(`it would have ${count} indexes, and the limit is ${INDEXES_MAX}. Use fewer.`, { field });
  }
  const indexes = Object.entries(added).map(([name, names], nth) => {
    if (indexing.indexes.some((index) => index.name === name)) {
      const mend = "Choose another name, or name it in dropIndexes too.";
      throw invalid(`${field} names ${show(name)}, which the table has already. ${mend}`, { index: name });
    }
    checkNoDirection(data, names, `${field}.${name}`);
    const columns = distinctColumns(currentColumns(data), names, `${field}.${name}`);
    for (const column of columns) checkKind(column, ORDERED_KINDS, `${field}.${name}`);
    return { id: indexing.version + nth + 1, name, columnIds: columns.map(({ id }) => id), building: true as const };
  });
  return { ...indexing, version: indexing.version + indexes.length, indexes: [...indexing.indexes, ...indexes] };
}

export function withoutIndexes({ indexing }: MetadataData, names: readonly string[]): Indexing | undefined {
  if (names.length === 0) return indexing;
  const { version, settled, indexes } = indexing ?? NO_INDEXING;
  const known = namedIndexes(indexes).map(({ name }) => name);
  for (const name of names) {
    if (known.includes(name)) continue;
    const mend = known.length === 0 ? "The table has none." : `Use one of ${showAll(known)}.`;
    throw invalid(`dropIndexes names ${show(name)}, which is not an index. ${mend}`, { index: name });
  }
  return { version: version + 1, settled, indexes: indexes.filter(({ name }) => !names.includes(name)) };
}

/** The table's indexing with the ttl's index on that column, or with none. */
export function withTtlIndex({ indexing = NO_INDEXING }: MetadataData, columnId: number | undefined): Indexing {
  if (indexing.indexes.find(({ isForTtl }) => isForTtl)?.columnIds[0] === columnId) return indexing;
  const version = indexing.version + 1;
  const indexes = namedIndexes(indexing.indexes);
  // No user can give an index the empty name.
  if (columnId !== undefined) {
    indexes.push({ id: version, name: "", columnIds: [columnId], building: true, isForTtl: true });
  }
  return { ...indexing, version, indexes };
}

/** For when every bucket has the indexes of `version`, built, and none that had been dropped by then. */
export function settledAt(indexing: Indexing, version: number): Indexing {
  const indexes = indexing.indexes.map((index) => {
    const { building: _building, ...built } = index;
    return index.id <= version ? built : index;
  });
  return { version: indexing.version, settled: Math.max(indexing.settled, version), indexes };
}
