// Retained messages as a tree or as the matches of a filter, with live values on request.

import { h, patch } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { saveRouteQuery } from "../lib/route.js";
import { button, field, form, nameInput } from "../lib/widgets.js";
import { deleteButton, detailCard, readRetained } from "../topics/detail.js";
import { feedCard } from "../topics/feed.js";
import { Tree } from "../topics/tree.js";
import { Watch } from "../topics/watch.js";

/** @import { Message, View } from "../types.js" */

/** @type {View} */
export function renderTopics(root, query, signal) {
  const input = nameInput({
    type: "search",
    placeholder: "Such as home/+/temperature",
    value: query.get("filter") ?? "",
  });
  const [toggle, branches, detail, feed] = [h("div"), h("div", { class: "card browser" }), h("div"), h("div")];
  /** @type {Watch | undefined} */
  let watch;
  /** @type {{ topic: string, retained?: Message } | undefined} */
  let selected;
  let tree = createTree();

  function createTree() {
    return new Tree(input.value, { selectTopic, reload: () => reloadTree() });
  }

  /** @param {string} topic */
  function selectTopic(topic) {
    selected = { topic };
    reloadDetail();
    // On a phone, it lies below the tree.
    detail.scrollIntoView({ block: "nearest" });
  }

  function drawTree() {
    const title = h("h2", {}, tree.filter ? "Matching topics" : "Topic tree");
    const remove = tree.filter && tree.hasRetained && deleteButton("Delete all matches", tree.filter, reload);
    patch(branches, h("header", {}, title, remove), tree.draw(watch?.topics, selected?.topic));
  }

  function drawDetail() {
    patch(detail, detailCard(selected, selected && watch?.topics.find(selected.topic)?.last, reload));
  }

  function drawWatch() {
    patch(
      toggle,
      watch?.isRunning ? button("Stop watching", () => watch?.stop()) : button("Watch live", startWatching, "primary"),
    );
    patch(feed, watch && feedCard(watch));
  }

  function startWatching() {
    if (input.value !== tree.filter) applyFilter();
    watch?.stop();
    watch = new Watch(input.value || "#", signal, () => {
      drawWatch();
      if (tree.isLoaded) drawTree();
      drawDetail();
    });
    drawWatch();
  }

  function applyFilter() {
    watch?.stop();
    watch = undefined;
    tree = createTree();
    saveRouteQuery({ filter: tree.filter });
    drawWatch();
    reloadTree();
  }

  function reload() {
    reloadTree();
    reloadDetail();
  }

  const reloadTree = poll(branches, signal, async (signal) => {
    await tree.load(signal);
    drawTree();
  });
  const reloadDetail = poll(detail, signal, async (signal) => {
    if (selected) selected.retained = await readRetained(selected.topic, signal);
    if (tree.isLoaded) drawTree();
    drawDetail();
  });

  drawWatch();
  root.append(
    h("h1", {}, "Topics"),
    form({ class: "filters", role: "search" }, applyFilter, field("Filter", input), h("button", {}, "Find"), toggle),
    h("div", { class: "topics" }, branches, h("div", { class: "stack side" }, detail, feed)),
  );
}
