// The last value of each topic that a watch has seen, in bounded memory.

/** @import { Message } from "../types.js" */
/** @typedef {{ children: Set<string>, count: number, last?: Message }} Entry */

/** Limits on the number of topics and parent levels, and on the total length of their names. */
const MAX_ENTRIES = 5000;
const MAX_CHARACTERS = 2_000_000;

export class LiveTopics {
  /** Whether a topic has been omitted because of a limit. Existing entries are still updated. */
  isFull = false;
  /** @type {Map<string, Entry>} */
  #entries = new Map();
  /** @type {Set<string>} */
  #firstLevels = new Set();
  #characters = 0;

  /** @param {Message} message */
  add(message) {
    const entry = this.#entries.get(message.topic) ?? this.#insert(message.topic);
    if (!entry) return;
    entry.last = message;
    entry.count += 1;
  }

  /** @param {string} topic */
  find(topic) {
    return this.#entries.get(topic);
  }

  /** @param {string | undefined} parent With none, the first levels. */
  listChildren(parent) {
    return [...(parent === undefined ? this.#firstLevels : (this.find(parent)?.children ?? []))];
  }

  listTopicsWithValues() {
    return [...this.#entries].flatMap(([topic, { last }]) => (last ? topic : []));
  }

  /**
   * Inserts `topic` and its missing parent levels.
   * @param {string} topic
   * @returns {Entry | undefined}
   */
  #insert(topic) {
    if (this.isFull) return undefined;
    const separatorIndex = topic.lastIndexOf("/");
    const parent = topic.slice(0, separatorIndex);
    const siblings = separatorIndex < 0 ? this.#firstLevels : (this.find(parent) ?? this.#insert(parent))?.children;
    this.#characters += topic.length;
    this.isFull = this.#entries.size >= MAX_ENTRIES || this.#characters > MAX_CHARACTERS;
    if (!siblings || this.isFull) return undefined;
    const entry = { children: new Set(), count: 0 };
    this.#entries.set(topic, entry);
    siblings.add(topic);
    return entry;
  }
}
