// The limits that users can meet. Passing one is `too_large`.

export const KIB = 1024;
export const MIB = 1024 * KIB;

export const ROW_BYTES_MAX = 4 * MIB;
export const PRIMARY_KEY_BYTES_MAX = 4 * KIB;
export const PARTITION_VALUES_BYTES_MAX = 512;
/** A request body after decompression, a lookup's reply, or one bucket's changes from one call. */
export const BODY_BYTES_MAX = 64 * MIB;
export const LOOKUP_KEYS_MAX = 10_000;
/** For a write with `returning`. */
export const RETURNED_ROWS_MAX = 1000;
export const RETURNED_BYTES_MAX = 16 * MIB;
/** For an atomic commit. */
export const ATOMIC_STEPS_MAX = 10_000;
export const ATOMIC_TABLES_MAX = 16;
export const ATOMIC_BUCKETS_MAX = 64;
export const ATOMIC_BYTES_MAX = 4 * MIB;
export const COLUMNS_MAX = 1000;
export const INDEXES_MAX = 16;
/** The highest `limit` of a scan that must sort in memory. */
export const SORTED_ROWS_MAX = 10_000;
/** The result of a `watch`. */
export const WATCHED_ROWS_MAX = SORTED_ROWS_MAX;
export const WATCHED_BYTES_MAX = 32 * MIB;
export const JSON_DEPTH_MAX = 100;
export const PARTITION_BUCKETS_MAX = 4096;
export const TABLE_BUCKETS_MAX = 100_000;
export const IDEMPOTENCY_KEY_BYTES_MAX = 1024;
