// Publishes one message, as a client with no ACL would.

import { sendChange } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { errorAlert, field, form, nameInput, note, select } from "../lib/widgets.js";

/** @import { View } from "../types.js" */

/** @type {View} */
export function renderPublish(root, query) {
  const topic = nameInput({ required: true, placeholder: "home/kitchen/light/set", value: query.get("topic") ?? "" });
  const payload = h("textarea", { rows: 7, spellcheck: "false", autocapitalize: "off" });
  const encoding = select({ payload: "Text", payload_base64: "Base64" });
  const qos = select({ 0: "0", 1: "1", 2: "2" });
  const retain = h("input", { type: "checkbox" });
  const outcome = h("div", { role: "status" });
  let isSending = false;

  async function submit() {
    if (isSending) return;
    isSending = true;
    patch(outcome, note("Publishing…"));
    const text = encoding.value === "payload" ? payload.value : payload.value.replace(/\s/g, "");
    const message = { topic: topic.value, [encoding.value]: text, qos: Number(qos.value), retain: retain.checked };
    try {
      const { matched } = await sendChange("POST", "publish", {}, message);
      const retainNote =
        message.retain && (text ? " It is retained." : " Being empty, it deleted any retained message.");
      patch(
        outcome,
        h("p", { class: "success" }, matched ? "Published." : "Published, but nobody subscribes to it.", retainNote),
      );
    } catch (error) {
      patch(outcome, errorAlert(error));
    }
    isSending = false;
  }

  root.append(
    h("h1", {}, "Publish"),
    form(
      { class: "card stack publish" },
      submit,
      field("Topic", topic),
      field("Payload", payload),
      h("div", { class: "filters" }, field("Encoding", encoding), field("QoS", qos)),
      h(
        "div",
        { class: "toolbar" },
        h("label", { class: "check" }, retain, "Retain"),
        h("button", { class: "primary" }, "Publish"),
      ),
      outcome,
    ),
  );
}
