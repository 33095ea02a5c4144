// One list of retained topics. Only the visible page is fetched.

import { getJson } from "../lib/api.js";
import { PAGE_SIZE } from "../lib/pagination.js";

/** @import { Branch, Message, CursorPage } from "../types.js" */

/** As much of a payload as a row can show. */
const PREVIEW_BYTES = 120;

export class Level {
  /** @type {CursorPage<Branch> | undefined} */
  page;
  /**
   * The cursors of the pages after the first, up to the visible one.
   * @type {string[]}
   */
  cursors = [];

  /** @param {{ parent?: string, filter?: string }} source Selects the children of a topic, or the matches of a filter. */
  constructor(source) {
    this.source = source;
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    const query = { ...this.source, after: this.cursors.at(-1), limit: PAGE_SIZE, max_payload: PREVIEW_BYTES };
    if (this.source.filter) {
      /** @type {CursorPage<Message>} */
      const { next, items } = await getJson("retained", query, signal);
      this.page = { next, items: items.map((message) => ({ topic: message.topic, has_children: false, message })) };
    } else {
      this.page = await getJson("retained/tree", query, signal);
    }
  }

  /**
   * Whether `topic` sorts into the page in view.
   * @param {string} topic
   */
  containsTopic(topic) {
    const [after, last] = [this.cursors.at(-1), this.page?.next];
    return (!after || topic > after) && (!last || topic <= last);
  }
}
