// A summary card: a question, a one-line answer and the details.

import { h } from "../lib/dom.js";

/** @import { Severity } from "../types.js" */
/** @import { Child } from "../lib/dom.js" */

/**
 * @param {{ question: string, severity: Severity, answer: Child[], link: Child }} head
 * @param {Child[]} details
 */
export function summaryCard({ question, severity, answer, link }, ...details) {
  return h(
    "section",
    { class: `card summary ${severity}`, "aria-label": question },
    h("header", {}, h("h2", {}, question), link),
    h("p", { class: "answer" }, ...answer),
    ...details,
  );
}
