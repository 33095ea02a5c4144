// The storage and memory cards.

import { h } from "../lib/dom.js";
import { formatBytes, formatDuration } from "../lib/format.js";
import { card, definitionList, errorAlert, meter, note } from "../lib/widgets.js";

/** @import { BrokerStats, Store } from "../types.js" */

/** @param {Store | null} store */
export function storeAlert(store) {
  if (store?.is_failing) return errorAlert("The store is failing, so nothing new can be kept. The log says why.");
  return (
    store?.is_full && errorAlert("The store is full, so nothing new can be kept. Free some disk, or delete a backlog.")
  );
}

/** @param {Store | null} store */
export function storageCard(store) {
  if (!store) return card("Storage", note("Storage is off: sessions and retained messages end with the process."));
  const { sum, count } = store.sync_time;
  return card(
    "Storage",
    gauge("Live data", store.used_bytes, store.capacity_bytes),
    definitionList({
      "File on disk": formatBytes(store.file_bytes),
      "Mean time to sync": count > 0 && formatDuration(sum / count),
    }),
  );
}

/** @param {BrokerStats["memory"]} memory */
export function memoryCard(memory) {
  return card(
    "Memory",
    gauge("Flows", memory.flow_bytes, memory.max_flow_bytes),
    gauge("Sessions, subscriptions and retained", memory.state_bytes, memory.max_state_bytes),
    definitionList({ "Whole process": formatBytes(memory.resident_bytes) }),
  );
}

/**
 * @param {string} label
 * @param {number} used
 * @param {number} limit 2^64 - 1 means that there is no limit.
 */
function gauge(label, used, limit) {
  if (!Number.isSafeInteger(limit)) return definitionList({ [label]: formatBytes(used) });
  const fraction = used / limit;
  const severity = fraction >= 0.9 ? "critical" : fraction >= 0.75 ? "warn" : "ok";
  return h(
    "div",
    { class: "gauge" },
    definitionList({ [label]: `${formatBytes(used)} of ${formatBytes(limit)}` }),
    meter(label, fraction, severity),
  );
}
