// The newest messages of a watch, and its drop count.

import { h } from "../lib/dom.js";
import { formatCount, formatPayload, pluralize } from "../lib/format.js";
import { card, errorAlert, note, untrustedText } from "../lib/widgets.js";

/** @import { Message } from "../types.js" */
/** @import { Watch } from "./watch.js" */

/** @param {Watch} watch */
export function feedCard({ filter, isRunning, isSubscribed, receivedCount, droppedCount, error, topics, recent }) {
  const state = isRunning ? (isSubscribed ? "Watching " : "Subscribing to ") : "Stopped watching ";
  return card(
    "Live messages",
    note(state, untrustedText(filter), `: ${pluralize(receivedCount, "message")}.`),
    droppedCount > 0 && note(`${formatCount(droppedCount)} more came too fast to show. No subscriber lost them.`),
    topics.isFull && note("The tree has no room for more live topics. Try a narrower filter."),
    error !== undefined && errorAlert(error),
    h("ol", { class: "feed" }, ...recent.toReversed().map(row)),
  );
}

/** @param {Message} message */
function row(message) {
  return h(
    "li",
    {},
    h("span", { class: "clipped" }, untrustedText(message.topic.slice(0, 200))),
    h("span", { class: "clipped value" }, untrustedText(formatPayload(message).slice(0, 200))),
  );
}
