// The page of one session, group or bridge, with its actions.

import { getJson, sendChange } from "../lib/api.js";
import { confirmAction } from "../lib/confirm.js";
import { h, patch } from "../lib/dom.js";
import { listLosses, lossList, nonLossNote } from "../lib/drops.js";
import { flowBar, stateBadge } from "../lib/flow.js";
import { capitalize, escapeUnprintable, formatBytes, formatCount, formatDuration, pluralize } from "../lib/format.js";
import { clampOffset, offsetPager, PAGE_SIZE } from "../lib/pagination.js";
import { poll } from "../lib/poll.js";
import { href } from "../lib/route.js";
import { button, card, definitionList, note, tile, untrustedText } from "../lib/widgets.js";

/** @import { Client, Page, Subscription, View } from "../types.js" */

/** @type {View} */
export function renderClient(root, query, signal) {
  const id = query.get("id") ?? "";
  const body = h("div", { class: "stack" });
  let offset = 0;
  root.append(
    h("a", { class: "back", href: href("clients") }, "All clients"),
    h("h1", { class: "subject" }, untrustedText(id)),
    body,
  );

  /** @param {number} newOffset */
  function goToOffset(newOffset) {
    offset = newOffset;
    refresh();
  }

  const refresh = poll(body, signal, async (signal) => {
    /** @type {[Client, Page<Subscription>]} */
    const [client, subscriptions] = await Promise.all([
      getJson("client", { id }, signal),
      getJson("client/subscriptions", { id, offset, limit: PAGE_SIZE }, signal),
    ]);
    const { total, items } = subscriptions;
    if (offset > clampOffset(offset, total)) return goToOffset(clampOffset(offset, total));
    const list =
      total > 0
        ? [
            h("ul", { class: "rows" }, ...items.map(subscriptionRow)),
            total > PAGE_SIZE && offsetPager(offset, total, goToOffset),
          ]
        : [note("None.")];
    patch(
      body,
      h("div", { class: "toolbar" }, stateBadge(client), actions(client, refresh)),
      tiles(client),
      h(
        "div",
        { class: "columns" },
        sessionCard(client),
        h("div", { class: "stack" }, dropsCard(client), disconnectCard(client)),
      ),
      client.kind !== "group" && card("Subscriptions", ...list),
    );
  });
}

/**
 * @param {Client} client
 * @param {() => void} refresh
 */
function actions({ client_id: id, kind, state, connected, backlog }, refresh) {
  // Messages in flight cannot be taken back from a connected client.
  const deletableCount = backlog.messages + (connected ? 0 : backlog.in_flight);
  /** @type {(verb: string, isEnabled: boolean, consequence: string, action: () => Promise<string>) => Node} */
  const actionButton = (verb, isEnabled, consequence, action) => {
    const onClick = () => confirmAction({ verb, subject: id, consequence, action: () => action().finally(refresh) });
    return button(verb, isEnabled && onClick, "danger");
  };
  const disconnect = async () => {
    await sendChange("POST", "client/disconnect", { id });
    return "Disconnected.";
  };
  const deleteMessages = async (/** @type {string} */ path) =>
    pluralize((await sendChange("DELETE", path, { id })).deleted, "waiting message");
  return h(
    "div",
    { class: "actions" },
    kind !== "group" &&
      actionButton(
        "Disconnect",
        connected,
        "Its will is published, and a persistent session stays. It may connect again.",
        disconnect,
      ),
    actionButton(
      "Delete backlog",
      deletableCount > 0,
      `What waits for it, now ${pluralize(deletableCount, "message")}, will never be delivered.`,
      async () => `Deleted ${await deleteMessages("client/backlog")}.`,
    ),
    kind !== "group" &&
      actionButton(
        "Delete session",
        state !== "ended",
        "It is disconnected, and its subscriptions and waiting messages are gone for good.",
        async () => `Deleted the session and ${await deleteMessages("client")}.`,
      ),
  );
}

/** @param {Client} client */
function tiles({ backlog, taken }) {
  return h(
    "div",
    { class: "tiles" },
    tile("Lag", formatDuration(backlog.oldest_seconds), "the age of the oldest undelivered message"),
    tile("Waiting", formatCount(backlog.messages), formatBytes(backlog.bytes)),
    tile("In flight", formatCount(backlog.in_flight), "sent, and not acknowledged"),
    tile("Sent", formatCount(taken), "messages so far"),
  );
}

/** @param {Client} client */
function sessionCard(client) {
  return card(
    "Session",
    flowBar(client),
    definitionList({
      Strategy: client.strategy,
      Kind: client.kind,
      Members: client.kind === "group" && formatCount(client.subscriptions),
      Connected:
        client.connected_seconds !== null
          ? `for ${formatDuration(client.connected_seconds)}`
          : client.connected
            ? "yes"
            : "no",
      User: client.username && untrustedText(client.username),
      Address: client.address,
      MQTT: client.mqtt,
    }),
  );
}

/** @param {Client} client */
function dropsCard({ dropped_by_reason: dropped }) {
  return card(
    "Drops",
    lossList(listLosses(dropped)) || note("Nothing lost."),
    nonLossNote({ "withheld by the ACL": dropped.denied }),
  );
}

/** @param {Client} client */
function disconnectCard({ last_disconnect: last }) {
  if (!last) return card("Last disconnect", note("None since the broker started."));
  return card(
    "Last disconnect",
    h("p", {}, capitalize(escapeUnprintable(last.text))),
    note(`${formatDuration(last.seconds_ago)} ago`),
  );
}

/** @param {Subscription} subscription */
function subscriptionRow({ filter, qos, no_local, retain_as_published, identifier }) {
  const options = [
    no_local && "no local",
    retain_as_published && "retain as published",
    identifier && `id ${identifier}`,
    `QoS ${qos}`,
  ];
  return h(
    "li",
    { "data-key": filter },
    h("span", { class: "subject" }, untrustedText(filter)),
    h("small", {}, options.filter(Boolean).join(" · ")),
  );
}
