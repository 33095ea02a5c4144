// The overview page: message loss, lag, rates and resource use.

import { getJson } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { formatBytes, formatCount, formatDuration, pluralize } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { note, tile } from "../lib/widgets.js";
import { bridgesCard } from "../overview/bridges.js";
import { showCharts } from "../overview/charts.js";
import { findLaggingClients, lagCard } from "../overview/lag.js";
import { lossCard } from "../overview/loss.js";
import { memoryCard, storageCard, storeAlert } from "../overview/resources.js";

/** @import { BrokerStats, View } from "../types.js" */

/** @type {View} */
export function renderOverview(root, _query, signal) {
  const summaries = h("div", { class: "columns summaries" });
  const charts = h("div", { class: "charts" });
  const details = h("div", { class: "stack" });
  root.append(h("h1", { class: "visually-hidden" }, "Overview"), summaries, charts, details);

  poll(summaries, signal, async (signal) => {
    /** @type {BrokerStats} */
    const stats = await getJson("status", {}, signal);
    const laggingClients = await findLaggingClients(stats, signal);
    patch(summaries, storeAlert(stats.store), lossCard(stats), lagCard(stats, laggingClients));
    patch(
      details,
      tiles(stats),
      bridgesCard(stats.bridges),
      h("div", { class: "columns" }, storageCard(stats.store), memoryCard(stats.memory)),
      note(`weirmq ${stats.version}, up ${formatDuration(stats.uptime_seconds)}. Counts are since its start.`),
    );
  });
  showCharts(charts, signal);
}

/** @param {BrokerStats} stats */
function tiles({ clients, backlog, retained_messages, retained_bytes, paced_seconds }) {
  const sessions = `${formatCount(clients.offline)} offline, ${pluralize(clients.subscriptions, "subscription")}`;
  return h(
    "div",
    { class: "tiles" },
    tile("Connected", formatCount(clients.connected), sessions),
    tile(
      "Waiting",
      formatCount(backlog.messages),
      `${formatBytes(backlog.bytes)}, and ${formatCount(backlog.in_flight)} in flight`,
    ),
    tile("Retained", formatCount(retained_messages), formatBytes(retained_bytes)),
    tile("Paced", formatDuration(paced_seconds), "that publishers have waited"),
  );
}
