// Refreshes part of a page periodically, while the tab is visible.

import { ApiError } from "./api.js";
import { patch } from "./dom.js";
import { errorAlert } from "./widgets.js";

/** The delay after a refresh is a multiple of its duration, which bounds the CPU use of a costly search. */
const DELAY = { factor: 5, minMs: 2000, maxMs: 10_000 };

/**
 * Runs `refresh` now, and again after a delay, while the tab is visible. An error replaces the
 * content of `region`, except for an outage, during which the last data stays.
 * @param {HTMLElement} region
 * @param {AbortSignal} signal Stops the polling.
 * @param {(signal: AbortSignal) => Promise<void>} refresh
 * @returns {() => void} Aborts any refresh in progress, and starts a new one.
 */
export function poll(region, signal, refresh) {
  let controller = new AbortController();
  let timer = 0;

  function stop() {
    controller.abort();
    clearTimeout(timer);
  }

  async function start() {
    stop();
    if (signal.aborted || document.hidden) return;
    controller = new AbortController();
    const [runSignal, startTime] = [controller.signal, performance.now()];
    try {
      await refresh(runSignal);
    } catch (error) {
      const isOutage = error instanceof ApiError && error.status === 0;
      if (!runSignal.aborted && !isOutage) patch(region, errorAlert(error));
    }
    const delayMs = Math.min(Math.max((performance.now() - startTime) * DELAY.factor, DELAY.minMs), DELAY.maxMs);
    if (!runSignal.aborted) timer = setTimeout(start, delayMs);
  }

  signal.addEventListener("abort", stop);
  document.addEventListener("visibilitychange", start, { signal });
  // Deferred, because `refresh` may use the function that `poll` returns.
  queueMicrotask(start);
  return start;
}
