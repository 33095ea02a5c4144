// A client's name, state and flow, as every list shows them.

import { h } from "./dom.js";
import { formatBytes, formatCount } from "./format.js";
import { href } from "./route.js";
import { badge, meter, untrustedText } from "./widgets.js";

/** @import { Client, State, Severity } from "../types.js" */

/** @type {Record<State, Severity>} */
const SEVERITIES = { healthy: "ok", lagging: "warn", dropping: "critical", offline: "neutral", ended: "neutral" };

/** @param {Client} client */
export const stateBadge = ({ state }) => badge(SEVERITIES[state], state);

/** @param {Client} client */
export function clientLink({ client_id: id }) {
  return h("a", { class: "clipped", href: href("client", { id }) }, untrustedText(id));
}

/**
 * The fill level of the flow, against its byte or message limit, whichever is nearer. Messages that
 * are only on disk count against neither.
 * @param {Client} client
 */
export function flowBar({ backlog, max_bytes, max_messages, state }) {
  const inMemory = backlog.bytes - backlog.stored_bytes;
  const messages = backlog.messages - backlog.stored_messages;
  const [fraction, caption] =
    max_messages && messages / max_messages > inMemory / max_bytes
      ? [messages / max_messages, `${formatCount(messages)} of ${formatCount(max_messages)} messages`]
      : [inMemory / max_bytes, `${formatBytes(inMemory)} of ${formatBytes(max_bytes)}`];
  const onDisk = backlog.stored_bytes > 0 && `, ${formatBytes(backlog.stored_bytes)} on disk`;
  return h("div", { class: "flow" }, meter("Flow", fraction, SEVERITIES[state]), h("small", {}, caption, onDisk));
}
