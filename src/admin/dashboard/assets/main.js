// The application shell: routing, the sign-in state and the outage banner.

import { requestEvents, tokenStorage } from "./lib/api.js";
import { getElementById, h, patch } from "./lib/dom.js";
import { capitalize } from "./lib/format.js";
import { getCurrentRoute, href } from "./lib/route.js";
import { initThemeToggle } from "./lib/theme.js";
import { renderClient } from "./pages/client.js";
import { renderClients } from "./pages/clients.js";
import { renderOverview } from "./pages/overview.js";
import { renderPublish } from "./pages/publish.js";
import { renderSignIn } from "./pages/sign-in.js";
import { renderTopics } from "./pages/topics.js";

const PAGES = new Map(
  Object.entries({ clients: renderClients, client: renderClient, topics: renderTopics, publish: renderPublish }),
);

let pageController = new AbortController();
/** @type {Date | undefined} */
let lastResponseTime;

/** @param {string} [errorMessage] The reason for which the user must sign in again. */
function renderPage(errorMessage) {
  pageController.abort();
  pageController = new AbortController();
  const [root, isSignedIn, { page, query }] = [getElementById("page"), tokenStorage.get() !== null, getCurrentRoute()];
  const name = PAGES.has(page) ? page : "";

  getElementById("nav").hidden = getElementById("sign-out").hidden = !isSignedIn;
  for (const link of getElementById("nav").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === href(name === "client" ? "clients" : name) ? "page" : null;
  }
  document.title = `${isSignedIn ? capitalize(name || "overview") : "Sign in"} · weirmq`;
  document.querySelector("dialog")?.close();
  root.replaceChildren();
  root.focus({ preventScroll: true });
  scrollTo(0, 0);
  if (isSignedIn) (PAGES.get(name) ?? renderOverview)(root, query, pageController.signal);
  else renderSignIn(root, errorMessage, renderPage);
}

/** @param {string} [errorMessage] */
function signOut(errorMessage) {
  tokenStorage.clear();
  patch(getElementById("outage"));
  renderPage(errorMessage);
}

requestEvents.addEventListener("reachable", () => {
  lastResponseTime = new Date();
  patch(getElementById("outage"));
});
requestEvents.addEventListener("unreachable", () => {
  if (tokenStorage.get() === null) return;
  const age = lastResponseTime && ` What you see is from ${lastResponseTime.toLocaleTimeString()}.`;
  patch(getElementById("outage"), h("strong", {}, "The broker can't be reached."), age);
});
requestEvents.addEventListener("unauthorized", () => signOut("The broker no longer accepts that token."));
addEventListener("hashchange", () => renderPage());
getElementById("sign-out").onclick = () => signOut();
initThemeToggle(getElementById("theme"));
renderPage();
