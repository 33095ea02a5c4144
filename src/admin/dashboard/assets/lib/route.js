// The current route. It is in the URL fragment, which is not sent to a server or proxy.

import { encodeQuery } from "./api.js";

/** @import { Query } from "./api.js" */

/**
 * @param {string} page
 * @param {Query} [query]
 */
export const href = (page, query = {}) => `#/${page}${encodeQuery(query)}`;

export function getCurrentRoute() {
  const [, page = "", query] = /^#\/([^?]*)(.*)/.exec(location.hash) ?? [];
  return { page, query: new URLSearchParams(query) };
}

/**
 * Saves `query` in the URL for Back and reload, without rendering the page again.
 * @param {Query} query
 */
export function saveRouteQuery(query) {
  const present = Object.entries(query).filter(([, value]) => value);
  history.replaceState(null, "", href(getCurrentRoute().page, Object.fromEntries(present)));
}
