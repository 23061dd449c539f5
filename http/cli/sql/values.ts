// DuckDB's values as Freshet's cells, with nothing lost, so that they print as `export` prints them. A whole number of
// any width goes as an int64, a nested value as json, and a value that Freshet has no type for as DuckDB's text of it.
import { toByteString } from "../../../storage/byte_string.ts";
import { mapMember } from "../../../storage/formats/columnar.ts";
import { type Cell, type ColumnType, toInteger } from "../../../storage/schema/types.ts";
import { jsonTextWriter } from "../../../storage/schema/values.ts";
import type { DuckModule, DuckType } from "./duckdb_types.ts";
import { dateText, type DuckDate, type DuckTimestamp, timestampText } from "./times.ts";

export interface Converter {
  readonly type: ColumnType;
  /** The value is not null. */
  readonly toCell: (value: unknown) => Cell;
}

/** `T` is the shape that the package gives to values of the type. */
export function converter<T>(type: ColumnType, toCell: (value: T) => Cell): Converter {
  return { type, toCell: toCell as Converter["toCell"] };
}

const asText = <T>(toCell: (value: T) => string): Converter => converter({ kind: "string" }, toCell);
const asJson = <T>(toCell: (value: T) => string): Converter => converter({ kind: "json" }, toCell);

/** DuckDB's JSON may span lines, and may hold what JSON cannot, such as NaN. Then it goes as a string. */
function strictJson(text: string): string {
  try {
    JSON.parse(text);
    return text.replace(/[\r\n]/g, " ");
  } catch {
    return JSON.stringify(text);
  }
}

export class Converters {
  constructor(private readonly duckdb: DuckModule) {}

  of(type: DuckType): Converter {
    if (type.alias === "JSON") return asJson(strictJson);
    const name = this.duckdb.DuckDBTypeId[type.typeId];
    if (/^(U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|BIGNUM)$/.test(name)) {
      return converter({ kind: "int64" }, (value: number | bigint) => {
        return typeof value === "bigint" ? toInteger(value) : value;
      });
    }
    if (name.startsWith("TIMESTAMP")) {
      const zone = name.includes("_TZ") ? "Z" : "";
      return asText((value: DuckTimestamp) => timestampText(value, zone));
    }
    switch (name) {
      case "BOOLEAN":
        return converter({ kind: "boolean" }, (value: boolean) => value);
      case "FLOAT":
      case "DOUBLE":
        return converter({ kind: "float64" }, (value: number) => value);
      case "DECIMAL": {
        const decimal = { kind: "decimal", precision: type.width, scale: type.scale } as const;
        return converter(decimal, ({ value }: { value: bigint }) => toInteger(value));
      }
      case "BLOB":
      case "GEOMETRY":
        return converter({ kind: "bytes" }, ({ bytes }: { bytes: Uint8Array }) => toByteString(bytes));
      case "DATE":
        return asText((value: DuckDate) => dateText(value));
      case "LIST":
      case "ARRAY":
        return this.#list(type);
      case "STRUCT":
        return this.#struct(type);
      case "MAP":
        return this.#map(type);
      case "UNION":
        return this.#union(type);
      case "VARIANT":
        return asJson(({ value, type }: { value: unknown; type: DuckType }) => {
          return value === null ? "null" : this.#jsonWriter(type)(value);
        });
      default:
        return asText(String);
    }
  }

  /** Writes a value inside another as JSON text. */
  #jsonWriter(inner: DuckType): (value: unknown) => string {
    const { type, toCell } = this.of(inner);
    const write = jsonTextWriter(type);
    return (value) => value === null ? "null" : write(toCell(value));
  }

  #list({ valueType }: DuckType): Converter {
    const write = this.#jsonWriter(valueType);
    return asJson(({ items }: { items: unknown[] }) => `[${items.map((item) => write(item)).join(",")}]`);
  }

  /** A struct with no names, such as `(1, 'a')`, has items in place of entries. */
  #struct({ entryNames, entryTypes }: DuckType): Converter {
    const writers = entryTypes.map((type) => this.#jsonWriter(type));
    return asJson((value: { items: unknown[] } | { entries: Record<string, unknown> }) => {
      if ("items" in value) return `[${value.items.map((item, index) => writers[index](item)).join(",")}]`;
      const members = entryNames.map((name, index) => `${JSON.stringify(name)}:${writers[index](value.entries[name])}`);
      return `{${members.join(",")}}`;
    });
  }

  #map({ keyType, valueType }: DuckType): Converter {
    const writeKey = this.#jsonWriter(keyType);
    const writeValue = this.#jsonWriter(valueType);
    return asJson(({ entries }: { entries: { key: unknown; value: unknown }[] }) => {
      const members = entries.map(({ key, value }) => mapMember(writeKey(key), writeValue(value)));
      return `{${members.join(",")}}`;
    });
  }

  #union({ memberTags, memberTypes }: DuckType): Converter {
    const writers = memberTypes.map((type) => this.#jsonWriter(type));
    return asJson(({ tag, value }: { tag: string; value: unknown }) => {
      return `{${JSON.stringify(tag)}:${writers[memberTags.indexOf(tag)](value)}}`;
    });
  }
}
