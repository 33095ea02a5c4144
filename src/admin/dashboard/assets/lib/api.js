// Requests to the admin API, and the token that they carry.

/** @typedef {Record<string, string | number | null | undefined>} Query */
/** @typedef {{ method?: string, body?: object, signal?: AbortSignal, token?: string }} Options */

const TOKEN_KEY = "weirmq-token";
/** A read that takes longer than this marks the broker as unreachable. */
const READ_TIMEOUT_MS = 10_000;

/** Fires `reachable` or `unreachable` for each request, and `unauthorized` if the stored token is rejected. */
export const requestEvents = new EventTarget();

export const tokenStorage = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** @param {string} token */
  set: (token) => sessionStorage.setItem(TOKEN_KEY, token),
  clear: () => sessionStorage.removeItem(TOKEN_KEY),
};

export class ApiError extends Error {
  /**
   * @param {number} status The HTTP status, or 0 if there was no response.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * A query string without the entries that have no value. An empty string is a value.
 * @param {Query} query
 */
export function encodeQuery(query) {
  const entries = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  const text = String(new URLSearchParams(entries.map(([key, value]) => [key, String(value)])));
  return text && `?${text}`;
}

/**
 * Resolves once the headers of a successful response have arrived.
 * @param {string} path
 * @param {Query} query
 * @param {Options} options
 */
export async function request(path, query, { method, body, signal, token }) {
  const headers = new Headers({ Authorization: `Bearer ${token ?? tokenStorage.get()}` });
  if (body) headers.set("Content-Type", "application/json");
  const init = { method, headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(`api/v1/${path}${encodeQuery(query)}`, init).catch((error) => {
    if (error.name === "AbortError") throw error;
  });
  // A reverse proxy reports an unreachable broker as 502 or 504.
  if (!response || response.status === 502 || response.status === 504) {
    requestEvents.dispatchEvent(new Event("unreachable"));
    throw new ApiError(0, "the broker can't be reached");
  }
  requestEvents.dispatchEvent(new Event("reachable"));
  if (response.ok) return response;
  if (response.status === 401 && !token) requestEvents.dispatchEvent(new Event("unauthorized"));
  const errorBody = await response.json().catch(() => ({}));
  throw new ApiError(response.status, errorBody.error ?? `the broker responded with status ${response.status}`);
}

/**
 * @template T
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<T>}
 */
export async function getJson(path, query, signal) {
  const signalWithTimeout = AbortSignal.any([signal, AbortSignal.timeout(READ_TIMEOUT_MS)]);
  return (await request(path, query, { signal: signalWithTimeout })).json();
}

/**
 * Sends a change without a timeout, since deleting many messages can take long.
 * @param {"POST" | "DELETE"} method
 * @param {string} path
 * @param {Query} query
 * @param {object} [body]
 * @returns {Promise<{ deleted: number, matched: boolean }>} Whichever of these the path gives.
 */
export async function sendChange(method, path, query, body) {
  return (await request(path, query, { method, body })).json();
}
