// Widgets that several pages share.

import { h } from "./dom.js";
import { capitalize, escapeUnprintable } from "./format.js";

/** @import { Severity } from "../types.js" */
/** @import { Attribute, Child } from "./dom.js" */

/**
 * Client-supplied text: an id, a topic or a payload.
 * @param {string} text
 */
export const untrustedText = (text) => h("bdi", { class: "untrusted" }, escapeUnprintable(text));

/**
 * @param {Severity} severity
 * @param {string} text
 */
export const badge = (severity, text) => h("span", { class: `badge ${severity}` }, text);

/** @param {Child[]} children */
export const note = (...children) => h("p", { class: "note" }, ...children);

/** @param {unknown} error */
export const formatError = (error) => capitalize(error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const errorAlert = (error) => h("p", { class: "error", role: "alert" }, escapeUnprintable(formatError(error)));

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);
}

/**
 * A button that keeps the focus when it can't be used, as a disabled one would not.
 * @param {string} label
 * @param {(() => void) | false} action
 * @param {string} [kind]
 */
export function button(label, action, kind) {
  const state = action ? { onclick: action } : { "aria-disabled": "true" };
  return h("button", { type: "button", class: kind, ...state }, label);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/**
 * An input with autocorrection disabled.
 * @param {Record<string, Attribute>} attributes
 */
export function nameInput(attributes) {
  return h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/**
 * @param {Record<string, string>} labels By value. The first is the default.
 * @param {string | null} [selected]
 */
export function select(labels, selected) {
  const options = Object.entries(labels);
  return h(
    "select",
    {},
    ...options.map(([value, label]) => h("option", { value, selected: value === selected }, label)),
  );
}

/**
 * @param {Record<string, Attribute>} attributes
 * @param {() => void} submit
 * @param {Child[]} children
 */
export function form(attributes, submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { ...attributes, onsubmit }, ...children);
}

/**
 * A bar that shows a fill level.
 * @param {string} label
 * @param {number} fraction From 0 to 1.
 * @param {Severity} severity
 */
export function meter(label, fraction, severity) {
  // Any non-zero value must be visible.
  const value = fraction > 0 ? Math.min(Math.max(fraction, 0.015), 1).toFixed(3) : 0;
  // Browsers don't agree on how a <meter> is styled.
  return h("progress", {
    class: severity,
    value,
    role: "meter",
    "aria-label": label,
    "aria-valuenow": Math.round(Math.min(fraction, 1) * 100),
  });
}

/**
 * A list of names and values. Entries without a value are omitted.
 * @param {Record<string, Child>} values
 */
export function definitionList(values) {
  const present = Object.entries(values).filter(([, value]) => value);
  const pairs = present.map(([name, value]) => h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "definitions" }, ...pairs);
}

/**
 * A tile with one prominent value.
 * @param {string} label
 * @param {string} value
 * @param {string} detail
 */
export function tile(label, value, detail) {
  return h(
    "section",
    { class: "card tile", "aria-label": label },
    h("h2", {}, label),
    h("strong", {}, value),
    note(detail),
  );
}

/**
 * @param {string} caption Which part of the list is shown.
 * @param {(() => void) | false} onPrevious
 * @param {(() => void) | false} onNext
 */
export function pager(caption, onPrevious, onNext) {
  const buttons = onPrevious || onNext ? [button("Previous", onPrevious), button("Next", onNext)] : [];
  return h("div", { class: "pager" }, note(caption), ...buttons);
}
