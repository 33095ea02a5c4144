// The summary card for message loss.

import { h } from "../lib/dom.js";
import { listLosses, lossList, nonLossNote } from "../lib/drops.js";
import { formatCount, formatDuration, pluralize } from "../lib/format.js";
import { href } from "../lib/route.js";
import { note } from "../lib/widgets.js";
import { summaryCard } from "./summary.js";

/** @import { BrokerStats } from "../types.js" */
/** @import { LossEntry } from "../lib/drops.js" */

/** @param {BrokerStats} stats */
export function lossCard(stats) {
  const dropped = listLosses(stats.dropped);
  const droppedCount = dropped.reduce((sum, entry) => sum + entry.count, 0);
  const entries = [...dropped, ...listIncidents(stats)];
  const worst = entries.find(({ severity }) => severity === "critical") ?? entries[0];
  const traffic = `${formatCount(stats.received.messages)} received and ${formatCount(stats.sent.messages)} sent`;
  return summaryCard(
    {
      question: "Did I lose anything?",
      severity: worst?.severity ?? "ok",
      answer: [formatHeadline(droppedCount, stats)],
      link: entries.length > 0 && h("a", { href: href("clients", { sort: "dropped" }) }, "By client"),
    },
    note(`${traffic} in ${formatDuration(stats.uptime_seconds)}`),
    lossList(entries),
    nonLossNote({
      "withheld by the ACL": stats.dropped.denied,
      "published without permission": stats.denied_messages,
      "with no subscriber": stats.unmatched_messages,
    }),
  );
}

/**
 * @param {number} droppedCount
 * @param {BrokerStats} stats
 */
function formatHeadline(droppedCount, { refused_messages, disconnects }) {
  const disconnectedCount = disconnects.slow_consumer + disconnects.memory;
  if (droppedCount) return `${pluralize(droppedCount, "message")} dropped`;
  if (refused_messages) return `${pluralize(refused_messages, "message")} refused`;
  return disconnectedCount ? `${pluralize(disconnectedCount, "slow client")} disconnected` : "Nothing lost";
}

/**
 * Lists the events that lose messages without counting as drops.
 * @param {BrokerStats} stats
 */
function listIncidents({ refused_messages, disconnects }) {
  /** @type {LossEntry[]} */
  const entries = [
    { label: "Refused", detail: "by a limit or a full store", count: refused_messages, severity: "critical" },
    { label: "Slow consumers", detail: "clients disconnected", count: disconnects.slow_consumer, severity: "critical" },
    { label: "Memory cap", detail: "clients disconnected", count: disconnects.memory, severity: "critical" },
  ];
  return entries.filter((entry) => entry.count > 0);
}
