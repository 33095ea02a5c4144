// A confirmation dialog for destructive actions, and a toast with their result.

import { getElementById, h } from "./dom.js";
import { button, formatError, note, untrustedText } from "./widgets.js";

/** @import { Severity } from "../types.js" */

const TOAST_MS = 8000;
let toastTimer = 0;

/**
 * @param {Severity} severity
 * @param {string} [text] If omitted, the toast is hidden.
 */
function showToast(severity, text = "") {
  Object.assign(getElementById("toast"), { className: `toast ${severity}`, textContent: text });
  clearTimeout(toastTimer);
  if (severity !== "neutral") toastTimer = setTimeout(() => showToast("neutral"), TOAST_MS);
}

/**
 * @param {object} options
 * @param {string} options.verb The title, and the label of the button that confirms.
 * @param {string} options.subject A client id or a topic filter.
 * @param {string} options.consequence
 * @param {() => Promise<string>} options.action Resolves to the success message.
 */
export function confirmAction({ verb, subject, consequence, action }) {
  async function onConfirm() {
    dialog.close();
    showToast("neutral", "Working…");
    try {
      showToast("ok", await action());
    } catch (error) {
      showToast("critical", formatError(error));
    }
  }

  // Cancel comes first, and so has the focus.
  const dialog = h(
    "dialog",
    { class: "card", "aria-label": verb, onclose: () => dialog.remove() },
    h("h2", {}, `${verb}?`),
    h("p", { class: "subject" }, untrustedText(subject.length > 300 ? `${subject.slice(0, 300)}…` : subject)),
    note(consequence),
    h(
      "div",
      { class: "actions" },
      button("Cancel", () => dialog.close()),
      button(verb, onConfirm, "danger primary"),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
