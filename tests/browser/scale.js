// Times the dashboard on a large broker. This is no test: `npm run scale` runs it, and CI does not.

import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Broker, buildArray, LISTENER, padNumber } from "./support/broker.js";
import { getButton, openDashboard, waitForText } from "./support/browser.js";

const FLOOD_MS = 5000;

async function populateBroker(broker) {
  for (let batch = 0; batch < 150; batch += 1) {
    await Promise.all(buildArray(100, (index) => broker.connect(`device-${padNumber(batch)}-${padNumber(index)}`)));
  }
  await broker.connectStalledSubscriber("stalled", "site/000/#");
  await broker.publish(buildArray(3, () => ["site/000", "x"]));
  // Half are in a tree, and half below one parent.
  for (let site = 0; site < 500; site += 1) {
    const names = buildArray(1000, (index) => [
      `site/${padNumber(site)}/${padNumber(index)}`,
      `flat/${site * 1000 + index}`,
    ]);
    await broker.publish(
      names.flat().map((name) => [name, "21.5"]),
      { retain: true, qos: 0 },
    );
  }
}

/** Runs in the page: from a click or a change of route until a frame shows `text`. */
async function timeUntil({ route, click, text }) {
  const start = performance.now();
  if (click) document.querySelector(click).click();
  else location.hash = `#/${route}`;
  do await new Promise(requestAnimationFrame);
  while (!document.querySelector("main").textContent.includes(text));
  return Math.round(performance.now() - start);
}

const STEPS = {
  "Open the clients": { route: "clients", text: "1–50 of 15,001" },
  "Their next page": { click: ".pager button:last-child", text: "51–100 of" },
  "Search them": { route: "clients?search=device-149", text: "1–50 of 100" },
  "Open a client": { route: "client?id=stalled", text: "site/000/#" },
  "Open the overview": { route: "", text: "stalled is" },
  "Open the tree": { route: "topics", text: "flat" },
  "Open a level of 500,000": { click: '[aria-label="Below flat"]', text: "Page 1" },
  "Its next page": { click: ".pager button:last-child", text: "Page 2" },
  "Find site/+/999": { route: "topics?filter=site/%2B/999", text: "site/049/999" },
};

async function measureFlood(broker, page) {
  await page.evaluate(timeUntil, STEPS["Open the tree"]);
  await getButton(page, "Watch live").click();
  await waitForText(page, /^Watching /);
  await getButton(page, "Below flat").click();
  await page.evaluate(() => {
    window.longest = 0;
    const recordLongTasks = (entries) => {
      window.longest = Math.max(window.longest, ...entries.getEntries().map((task) => task.duration));
    };
    new PerformanceObserver(recordLongTasks).observe({ type: "longtask" });
  });
  const publisher = await broker.connect("flooder");
  let sent = 0;
  for (const end = Date.now() + FLOOD_MS; Date.now() < end; await sleep(0)) {
    await Promise.all(buildArray(1000, () => publisher.publishAsync(`flat/${sent++}`, "x".repeat(100))));
  }
  const measurements = await page.evaluate(() => ({
    "Longest task over 50 ms": window.longest,
    Elements: document.querySelectorAll("*").length,
  }));
  const { usedSize } = await (await page.context().newCDPSession(page)).send("Runtime.getHeapUsage");
  console.table({
    "Messages a second": (sent * 1000) / FLOOD_MS,
    ...measurements,
    "Heap in MiB": Math.round(usedSize / 2 ** 20),
  });
}

test("15,000 clients and 1,000,000 retained topics", async (t) => {
  const broker = await Broker.start(t, `${LISTENER}[storage]\nenabled = false\n`);
  await populateBroker(broker);
  const page = await openDashboard(t, broker);
  await waitForText(page, "1,000,000");
  console.log("The broker is filled. Milliseconds, in five rounds:");

  const rounds = {};
  for (let round = 0; round < 5; round += 1) {
    for (const [name, step] of Object.entries(STEPS)) {
      rounds[name] = [...(rounds[name] ?? []), await page.evaluate(timeUntil, step)];
    }
  }
  console.table(rounds);
  await measureFlood(broker, page);
});
