// A live subscription with bounded CPU and memory use.
//
// The read rate is limited, so the broker drops the excess and reports its count. The number of
// stored messages and the redraw rate are limited too.

import { ApiError, request } from "../lib/api.js";
import { LiveTopics } from "./live.js";

/** @import { Message, WatchLine } from "../types.js" */

const MAX_PAYLOAD = 1024;
const MAX_RECENT_MESSAGES = 30;
const CHARACTERS_PER_MS = 4000;
const DRAW_INTERVAL_MS = 250;

export class Watch {
  topics = new LiveTopics();
  /**
   * The newest last.
   * @type {Message[]}
   */
  recent = [];
  receivedCount = 0;
  droppedCount = 0;
  isSubscribed = false;
  isRunning = true;
  /**
   * The error that ended the watch, unless the user stopped it.
   * @type {unknown}
   */
  error;
  #controller = new AbortController();
  #isDrawDue = false;
  #draw;

  /**
   * @param {string} filter
   * @param {AbortSignal} signal Stops it.
   * @param {() => void} draw
   */
  constructor(filter, signal, draw) {
    this.filter = filter;
    this.#draw = draw;
    this.#run(AbortSignal.any([signal, this.#controller.signal]));
  }

  stop() {
    this.#controller.abort();
  }

  /** @param {AbortSignal} signal */
  async #run(signal) {
    try {
      await this.#readStream(await request("watch", { filter: this.filter, max_payload: MAX_PAYLOAD }, { signal }));
      this.error = "The broker ended the watch.";
    } catch (error) {
      if (!signal.aborted) this.error = error instanceof ApiError ? error : "The connection to the broker was lost.";
    }
    this.isRunning = false;
    this.#scheduleDraw();
  }

  /** @param {Response} response */
  async #readStream(response) {
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let partialLine = "";
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      const lines = (partialLine + chunk.value).split("\n");
      partialLine = lines.pop() ?? "";
      for (const line of lines) if (line) this.#handleLine(JSON.parse(line));
      this.recent = this.recent.slice(-MAX_RECENT_MESSAGES);
      this.#scheduleDraw();
      const delayMs = chunk.value.length / CHARACTERS_PER_MS;
      // Timers are throttled in a hidden tab, so a low message rate does not use them.
      if (delayMs >= 1) await new Promise((resolve) => setTimeout(resolve, delayMs));
    }
  }

  /** @param {WatchLine} line */
  #handleLine(line) {
    if ("watching" in line) this.isSubscribed = true;
    else if ("dropped" in line) this.droppedCount = line.dropped;
    else {
      this.receivedCount += 1;
      this.recent.push(line);
      this.topics.add(line);
    }
  }

  #scheduleDraw() {
    if (this.#isDrawDue) return;
    this.#isDrawDue = true;
    const draw = () => {
      this.#isDrawDue = false;
      this.#draw();
    };
    // A hidden tab gets no frames.
    setTimeout(() => requestAnimationFrame(draw), DRAW_INTERVAL_MS);
  }
}
