// The detail card of the selected topic: its values and its actions.

import { getJson, sendChange } from "../lib/api.js";
import { confirmAction } from "../lib/confirm.js";
import { h } from "../lib/dom.js";
import { formatBytes, formatDuration, formatPayload, pluralize } from "../lib/format.js";
import { href } from "../lib/route.js";
import { button, card, note, untrustedText } from "../lib/widgets.js";

/** @import { Message, CursorPage } from "../types.js" */

const MAX_PAYLOAD = 16 * 1024;

/**
 * @param {string} topic
 * @param {AbortSignal} signal
 */
export async function readRetained(topic, signal) {
  // The empty level above `/a` is not a valid topic.
  if (topic === "") return undefined;
  /** @type {CursorPage<Message>} */
  const { items } = await getJson("retained", { filter: topic, limit: 1, max_payload: MAX_PAYLOAD }, signal);
  return items.at(0);
}

/**
 * @param {string} verb
 * @param {string} filter
 * @param {() => void} onDone
 */
export function deleteButton(verb, filter, onDone) {
  const target = /[#+]/.test(filter) ? "Every retained message that this filter matches" : "The retained message";
  const consequence = `${target} is gone for good. Subscribers get an empty message in its place.`;
  async function action() {
    const { deleted } = await sendChange("DELETE", "retained", { filter }).finally(onDone);
    return `Deleted ${pluralize(deleted, "retained message")}.`;
  }
  return button(verb, () => confirmAction({ verb, subject: filter, consequence, action }), "danger");
}

/**
 * @param {{ topic: string, retained?: Message } | undefined} selected
 * @param {Message | undefined} live
 * @param {() => void} reload
 */
export function detailCard(selected, live, reload) {
  if (!selected) return card("Topic", note("Choose a topic to see its value."));
  const { topic, retained } = selected;
  return card(
    "Topic",
    h("p", { class: "subject" }, untrustedText(topic)),
    live && messageFigure("Live", live),
    retained
      ? messageFigure(`Retained ${formatDuration(Math.floor(retained.age_seconds))} ago`, retained)
      : note("It has no retained message."),
    h(
      "div",
      { class: "actions" },
      h("a", { class: "button", href: href("publish", { topic }) }, "Publish here"),
      h("a", { class: "button", href: href("topics", { filter: `${topic}/#` }) }, "List all below"),
      retained && deleteButton("Delete retained", topic, reload),
    ),
  );
}

/**
 * @param {string} label
 * @param {Message} message
 */
function messageFigure(label, message) {
  const captionParts = [
    label,
    `QoS ${message.qos}`,
    formatBytes(message.size),
    message.payload_base64 && "binary",
    message.truncated && "cut short",
  ];
  return h(
    "figure",
    { "data-key": label.split(" ")[0] },
    h("figcaption", { class: "note" }, captionParts.filter(Boolean).join(" · ")),
    h("pre", { tabindex: 0 }, untrustedText(formatPayload(message))),
  );
}
