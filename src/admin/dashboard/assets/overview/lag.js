// The summary card for lag.

import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clientLink, flowBar, stateBadge } from "../lib/flow.js";
import { formatCount, formatDuration, pluralize } from "../lib/format.js";
import { href } from "../lib/route.js";
import { note, untrustedText } from "../lib/widgets.js";
import { summaryCard } from "./summary.js";

/** @import { Client, BrokerStats, Page } from "../types.js" */

const MAX_ROWS = 4;
/** A busy broker always has a queued message, so a shorter lag is not reported. */
const MIN_LAG_SECONDS = 1;

/**
 * Lagging and dropping clients come first. Sorted by age alone, offline sessions would hide them.
 * @param {BrokerStats} stats
 * @param {AbortSignal} signal
 */
export async function findLaggingClients({ clients, backlog }, signal) {
  /** @type {(state?: string) => Promise<Page<Client>>} */
  const fetchTopClients = (state) => getJson("clients", { state, sort: "lag", limit: MAX_ROWS }, signal);
  const [lagging, dropping, oldest] = await Promise.all([
    clients.lagging > 0 ? fetchTopClients("lagging") : undefined,
    clients.dropping > 0 ? fetchTopClients("dropping") : undefined,
    backlog.oldest_seconds >= MIN_LAG_SECONDS ? fetchTopClients() : undefined,
  ]);
  const unhealthy = [...(lagging?.items ?? []), ...(dropping?.items ?? [])];
  unhealthy.sort((a, b) => b.backlog.oldest_seconds - a.backlog.oldest_seconds);
  const delayed = oldest?.items.filter((client) => client.backlog.oldest_seconds >= MIN_LAG_SECONDS) ?? [];
  const distinct = new Map([...unhealthy, ...delayed].map((client) => [client.client_id, client]));
  return [...distinct.values()].slice(0, MAX_ROWS);
}

/**
 * @param {BrokerStats} stats
 * @param {Client[]} laggingClients
 */
export function lagCard({ clients }, laggingClients) {
  const worst = laggingClients.at(0);
  const lag = worst && `is ${formatDuration(worst.backlog.oldest_seconds)} behind`;
  return summaryCard(
    {
      question: "Who is falling behind?",
      severity: worst ? "warn" : "ok",
      answer: worst
        ? [h("span", { class: "clipped" }, untrustedText(worst.client_id)), " ", lag]
        : ["Everyone keeps up"],
      link: h("a", { href: href("clients") }, "All clients"),
    },
    note(
      `${pluralize(clients.connected, "client")} connected, ${formatCount(clients.lagging)} lagging, ${formatCount(clients.dropping)} dropping`,
    ),
    worst && h("ul", { class: "client-rows" }, ...laggingClients.map(row)),
  );
}

/** @param {Client} client */
function row(client) {
  return h(
    "li",
    { "data-key": client.client_id },
    clientLink(client),
    stateBadge(client),
    flowBar(client),
    h("strong", {}, formatDuration(client.backlog.oldest_seconds)),
  );
}
