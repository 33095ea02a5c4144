// Formats numbers, durations and client-supplied text.

/** @import { Message } from "../types.js" */

const INTEGER_FORMAT = new Intl.NumberFormat("en");
const ROUNDED_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
/** Control characters other than tab, CR and LF, and zero-width and bidirectional controls. */
const UNPRINTABLE = /[^\P{Cc}\t\n\r]|[\p{Bidi_Control}\u200b\ufeff]/gu;

/** @param {number} number */
export const formatCount = (number) => INTEGER_FORMAT.format(number);

/**
 * @param {number} number
 * @param {string} noun
 */
export const pluralize = (number, noun) => `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;

/**
 * @param {number} number
 * @param {number} step
 * @param {string[]} units
 */
function formatScaled(number, step, units) {
  let power = 0;
  while (number / step ** power >= 999.5 && power < units.length - 1) power += 1;
  return `${ROUNDED_FORMAT.format(number / step ** power)}${units[power]}`;
}

/** @param {number} number */
export const formatBytes = (number) => formatScaled(number, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);

/** @param {number} number */
export const formatRate = (number) => formatScaled(number, 1000, ["/s", "k/s", "M/s"]);

/** @param {number} number */
export const formatByteRate = (number) => formatScaled(number, 1000, [" B/s", " kB/s", " MB/s", " GB/s"]);

/** @param {number} seconds */
export function formatDuration(seconds) {
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  if (minutes) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return seconds >= 1 || seconds === 0 ? `${Math.floor(seconds)} s` : `${ROUNDED_FORMAT.format(seconds * 1000)} ms`;
}

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * Escapes the characters with which one name could impersonate another.
 * @param {string} text
 */
export function escapeUnprintable(text) {
  return text.replace(UNPRINTABLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * The text of a payload, or its bytes in hexadecimal if it is not UTF-8.
 * @param {Message} message
 */
export function formatPayload({ payload, payload_base64, truncated }) {
  const toHex = (/** @type {string} */ byte) => byte.charCodeAt(0).toString(16).padStart(2, "0");
  return (payload ?? Array.from(atob(payload_base64 ?? ""), toHex).join(" ")) + (truncated ? "…" : "");
}
