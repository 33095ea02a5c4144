// Every session, group and bridge. The broker searches, sorts and pages them.

import { getJson } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { clientLink, flowBar, stateBadge } from "../lib/flow.js";
import { formatCount, formatDuration } from "../lib/format.js";
import { clampOffset, offsetPager, PAGE_SIZE } from "../lib/pagination.js";
import { poll } from "../lib/poll.js";
import { saveRouteQuery } from "../lib/route.js";
import { field, form, nameInput, note, select, untrustedText } from "../lib/widgets.js";

/** @import { Client, Page, View } from "../types.js" */

const STATES = {
  "": "Any",
  lagging: "Lagging",
  dropping: "Dropping",
  healthy: "Healthy",
  offline: "Offline",
  ended: "Ended",
};
const KINDS = { "": "Any", client: "Clients", group: "Shared groups", bridge: "Bridges" };
const ORDERS = { lag: "Lag", bytes: "Bytes waiting", dropped: "Drops", id: "Client id" };
const COLUMNS = ["Client", "State", "Flow", "Lag", "Waiting", "In flight", "Dropped"];
/** The search starts after this long without input. */
const DEBOUNCE_MS = 150;

/** @type {View} */
export function renderClients(root, query, signal) {
  const search = nameInput({ type: "search", placeholder: "Client id or user", value: query.get("search") ?? "" });
  const state = select(STATES, query.get("state"));
  const kind = select(KINDS, query.get("kind"));
  const sort = select(ORDERS, query.get("sort"));
  const list = h("div", { class: "card list" });
  let offset = Math.max(Number.parseInt(query.get("offset") ?? "", 10) || 0, 0);
  let debounceTimer = 0;

  const getQuery = () => ({
    search: search.value || null,
    state: state.value || null,
    kind: kind.value || null,
    sort: sort.value,
    offset,
  });

  /** @param {number} newOffset */
  function goToOffset(newOffset) {
    if (signal.aborted) return;
    offset = newOffset;
    saveRouteQuery(getQuery());
    refresh();
  }

  const refresh = poll(list, signal, async (signal) => {
    /** @type {Page<Client>} */
    const { total, items } = await getJson("clients", { ...getQuery(), limit: PAGE_SIZE }, signal);
    if (offset > clampOffset(offset, total)) goToOffset(clampOffset(offset, total));
    else if (total > 0) patch(list, table(items), offsetPager(offset, total, goToOffset));
    else
      patch(list, note(search.value || state.value || kind.value ? "No client matches." : "There are no clients yet."));
  });

  function oninput() {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() => goToOffset(0), DEBOUNCE_MS);
  }

  const fields = [field("Search", search), field("State", state), field("Kind", kind), field("Sort by", sort)];
  root.append(
    h("h1", {}, "Clients"),
    form({ class: "filters", role: "search", oninput }, () => goToOffset(0), ...fields),
    list,
  );
}

/** @param {Client[]} clients */
function table(clients) {
  const head = h("tr", {}, ...COLUMNS.map((name) => h("th", { scope: "col" }, name)));
  return h("table", { class: "clients" }, h("thead", {}, head), h("tbody", {}, ...clients.map(row)));
}

/** @param {Client} client */
function row(client) {
  const { backlog, username } = client;
  const subtitle = h(
    "small",
    { class: "clipped" },
    client.strategy,
    username && " · ",
    username && untrustedText(username),
  );
  const cells = [
    formatDuration(backlog.oldest_seconds),
    ...[backlog.messages, backlog.in_flight, client.dropped].map(formatCount),
  ];
  // On a narrow screen the header row is hidden, and each cell shows its own label.
  const labels = COLUMNS.slice(-cells.length);
  return h(
    "tr",
    { "data-key": client.client_id },
    h("th", { scope: "row" }, clientLink(client), subtitle),
    h("td", {}, stateBadge(client)),
    h("td", {}, flowBar(client)),
    ...cells.map((text, index) =>
      h("td", { "data-label": labels[index], class: /^0( |$)/.test(text) && "zero" }, text),
    ),
  );
}
