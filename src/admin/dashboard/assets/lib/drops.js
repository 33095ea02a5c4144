// Labels and severities for the drop reasons.

import { h } from "./dom.js";
import { formatCount } from "./format.js";

/** @import { ByReason, Severity } from "../types.js" */
/** @typedef {{ label: string, detail: string, count: number, severity: Severity }} LossEntry */

/**
 * `warn` is loss that a setting or an operator requested. `critical` is any other loss.
 * @type {Record<string, [label: string, detail: string, severity: Severity]>}
 */
const REASONS = {
  full: ["Flow full", "under the drop strategy", "warn"],
  superseded: ["Superseded", "by a newer value, under latest", "warn"],
  offline: ["Offline", "QoS 0, and the client was away", "warn"],
  expired: ["Expired", "before they could be sent", "warn"],
  deleted: ["Deleted", "by an operator", "warn"],
  user_removed: ["User removed", "so its session stopped queueing", "warn"],
  session_ended: ["Session ended", "with messages still waiting", "critical"],
  too_large: ["Too large", "for the client's packet limit", "critical"],
  backlog_limit: ["Backlog limit", "max_backlog was reached", "critical"],
  rejected: ["Rejected", "by the subscriber, or by a bridge's remote", "critical"],
  connection_closed: ["Connection closed", "QoS 0, and still in the socket", "critical"],
  damaged: ["Damaged", "the store could not read them", "critical"],
};

/**
 * The reasons with drops, sorted by descending count. `denied` is excluded, since a message that
 * the ACL withholds is not a loss.
 * @param {ByReason} dropped
 * @returns {LossEntry[]}
 */
export function listLosses(dropped) {
  return Object.entries(dropped)
    .filter(([reason, count]) => count > 0 && reason !== "denied")
    .sort((a, b) => b[1] - a[1])
    .map(([reason, count]) => {
      const [label, detail, severity] = REASONS[reason] ?? [reason, "", "critical"];
      return { label, detail, severity, count };
    });
}

/** @param {LossEntry[]} entries */
export function lossList(entries) {
  const row = (/** @type {LossEntry} */ entry) =>
    h(
      "li",
      { class: entry.severity, "data-key": entry.label },
      h("span", {}, entry.label, " ", h("small", {}, entry.detail)),
      h("strong", {}, formatCount(entry.count)),
    );
  return entries.length > 0 && h("ul", { class: "losses" }, ...entries.map(row));
}

/**
 * Renders the counters that are not message loss.
 * @param {Record<string, number | undefined>} counts By label.
 */
export function nonLossNote(counts) {
  const parts = Object.entries(counts).flatMap(([label, number]) => (number ? `${formatCount(number)} ${label}` : []));
  return parts.length > 0 && h("p", { class: "note aside" }, `Not a loss: ${parts.join(", ")}.`);
}
