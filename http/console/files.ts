// The files in `page/` that are served under `/console/`. No other path from a request reaches the disk.

const FRAME_ROWS_AND_TAIL = [
  "address.js",
  "api.js",
  "app.js",
  "conditions.js",
  "console.css",
  "dom.js",
  "format.js",
  "icon.svg",
  "rows.js",
  "snippet.js",
  "tail.js",
  "views.css",
  "welcome.js",
];

const OVERVIEW_AND_QUERY = [
  "chart.js",
  "overview.css",
  "overview.js",
  "query.css",
  "query.js",
];

export const PAGE_FILES: readonly string[] = [...FRAME_ROWS_AND_TAIL, ...OVERVIEW_AND_QUERY];
