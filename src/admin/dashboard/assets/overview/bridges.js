// The bridges card.

import { h } from "../lib/dom.js";
import { clientLink, flowBar } from "../lib/flow.js";
import { escapeUnprintable, formatDuration, pluralize } from "../lib/format.js";
import { badge, card, note } from "../lib/widgets.js";

/** @import { Client } from "../types.js" */

/** @param {Client[]} bridges */
export function bridgesCard(bridges) {
  return bridges.length > 0 && card("Bridges", h("ul", { class: "client-rows" }, ...bridges.map(row)));
}

/** @param {Client} bridge */
function row(bridge) {
  const error = bridge.last_disconnect;
  return h(
    "li",
    { "data-key": bridge.client_id },
    clientLink(bridge),
    bridge.connected ? badge("ok", "connected") : badge("critical", "down"),
    flowBar(bridge),
    h("strong", {}, pluralize(bridge.backlog.messages, "message")),
    error && note(`Last error, ${formatDuration(error.seconds_ago)} ago: ${escapeUnprintable(error.text)}`),
  );
}
