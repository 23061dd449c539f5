// The address says what is on show: `#/table/tab?state`. The state is the view's own, and may have been typed by anyone.

export function currentPlace() {
  const [path] = location.hash.split("?");
  const [, table = "", tab = ""] = path.split("/").map(decoded);
  return { table, tab };
}

/** @param {string} part */
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/**
 * @param {string} table
 * @param {string} [tab]
 * @param {URLSearchParams} [state]
 */
export function linkTo(table, tab, state) {
  const path = `#/${encodeURIComponent(table)}${tab ? `/${encodeURIComponent(tab)}` : ""}`;
  return state?.size ? `${path}?${state}` : path;
}

export function viewState() {
  const start = location.hash.indexOf("?");
  return new URLSearchParams(start < 0 ? "" : location.hash.slice(start));
}

/**
 * Adds an entry to the history. The view goes on as it is; Back or a reload starts it again from the address.
 * @param {URLSearchParams} state
 */
export function setViewState(state) {
  const { table, tab } = currentPlace();
  const link = linkTo(table, tab, state);
  if (link !== location.hash) history.pushState(null, "", link);
}
