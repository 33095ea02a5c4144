// The topic tree: the broker's retained topics, merged with the live topics of a watch.

import { h } from "../lib/dom.js";
import { escapeUnprintable, formatCount, formatPayload, pluralize } from "../lib/format.js";
import { PAGE_SIZE } from "../lib/pagination.js";
import { badge, note, pager, untrustedText } from "../lib/widgets.js";
import { Level } from "./level.js";

/** @import { Branch } from "../types.js" */
/** @import { LiveTopics } from "./live.js" */

/** Opening another level closes the oldest one, which bounds the DOM size and the request count. */
const MAX_OPEN = 24;

export class Tree {
  #root;
  #handlers;
  /**
   * The levels that are open, by their parent. All of them are in view.
   * @type {Map<string, Level>}
   */
  #openLevels = new Map();

  /**
   * @param {string} filter If not empty, the tree is a flat list of its matches.
   * @param {{ selectTopic: (topic: string) => void, reload: () => void }} handlers
   */
  constructor(filter, handlers) {
    this.filter = filter;
    this.#root = new Level(filter ? { filter } : {});
    this.#handlers = handlers;
  }

  get isLoaded() {
    return this.#root.page !== undefined;
  }

  get hasRetained() {
    return Boolean(this.#root.page?.items.length);
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    await Promise.all([this.#root, ...this.#openLevels.values()].map((level) => level.load(signal)));
  }

  /**
   * @param {LiveTopics | undefined} live
   * @param {string | undefined} selected
   */
  draw(live, selected) {
    return this.#renderLevel(this.#root, live, selected);
  }

  /**
   * @param {Level} level
   * @param {LiveTopics | undefined} live
   * @param {string | undefined} selected
   * @returns {HTMLElement}
   */
  #renderLevel(level, live, selected) {
    const { items = [], next } = level.page ?? {};
    const retained = new Set(items.map(({ topic }) => topic));
    const liveTopics = (this.filter ? live?.listTopicsWithValues() : live?.listChildren(level.source.parent)) ?? [];
    const liveOnlyTopics = liveTopics.filter((topic) => !retained.has(topic) && level.containsTopic(topic)).sort();
    const branches = [
      ...items,
      ...liveOnlyTopics.slice(0, PAGE_SIZE).map((topic) => ({ topic, has_children: false, message: null })),
    ];
    if (liveOnlyTopics.length > 0) branches.sort((a, b) => (a.topic < b.topic ? -1 : 1));

    /** @param {string[]} cursors */
    const goToPage = (cursors) => () => {
      level.cursors = cursors;
      this.#closeBelow(level.source.parent);
      this.#handlers.reload();
    };
    const { cursors } = level;
    const pagination =
      (next || cursors.length > 0) &&
      pager(
        `Page ${formatCount(cursors.length + 1)}`,
        cursors.length > 0 && goToPage(cursors.slice(0, -1)),
        next ? goToPage([...cursors, next]) : false,
      );
    return h(
      "div",
      { class: "level" },
      h("ul", {}, ...branches.map((branch) => this.#renderRow(branch, live, selected))),
      branches.length === 0 && note(level.page ? "Nothing is retained here." : "Loading…"),
      liveOnlyTopics.length > PAGE_SIZE &&
        note(`And ${pluralize(liveOnlyTopics.length - PAGE_SIZE, "more live topic")}. A filter will find them.`),
      pagination,
    );
  }

  /**
   * @param {Branch} branch
   * @param {LiveTopics | undefined} live
   * @param {string | undefined} selected
   */
  #renderRow({ topic, has_children, message }, live, selected) {
    const liveEntry = live?.find(topic);
    const value = liveEntry?.last ?? message;
    const childLevel = this.#openLevels.get(topic);
    const name = this.filter ? topic : topic.slice(topic.lastIndexOf("/") + 1);
    const canOpen = !this.filter && (has_children || Boolean(childLevel) || Boolean(liveEntry?.children.size));
    const toggle = () => this.#toggle(topic);
    const onclick = () => {
      if (canOpen && !childLevel) toggle();
      this.#handlers.selectTopic(topic);
    };
    const disclosure = {
      type: "button",
      class: "disclosure",
      "aria-label": `Below ${escapeUnprintable(topic)}`,
      "aria-expanded": String(Boolean(childLevel)),
      onclick: toggle,
    };
    return h(
      "li",
      { "data-key": topic },
      canOpen && h("button", { ...disclosure, "data-key": "disclosure" }),
      h(
        "button",
        { type: "button", class: "topic", "aria-current": topic === selected && "true", onclick },
        h("span", { class: "clipped name" }, name ? untrustedText(name) : h("i", {}, "(empty)")),
        h("span", { class: "clipped value" }, value && untrustedText(formatPayload(value).slice(0, 120))),
        liveEntry?.last ? badge("ok", `live ${formatCount(liveEntry.count)}`) : message && badge("neutral", "retained"),
      ),
      childLevel && this.#renderLevel(childLevel, live, selected),
    );
  }

  /** @param {string} topic */
  #toggle(topic) {
    if (this.#openLevels.has(topic)) this.#close(topic);
    else this.#openLevels.set(topic, new Level({ parent: topic }));
    const oldest = [...this.#openLevels.keys()].find((other) => !`${topic}/`.startsWith(`${other}/`));
    if (this.#openLevels.size > MAX_OPEN && oldest !== undefined) this.#close(oldest);
    this.#handlers.reload();
  }

  /** @param {string} topic */
  #close(topic) {
    this.#openLevels.delete(topic);
    this.#closeBelow(topic);
  }

  /** @param {string | undefined} parent If undefined, every level closes. */
  #closeBelow(parent) {
    for (const topic of this.#openLevels.keys()) {
      if (parent === undefined || topic.startsWith(`${parent}/`)) this.#openLevels.delete(topic);
    }
  }
}
