import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Broker, buildArray, padNumber } from "./support/broker.js";
import { clickAndConfirm, getButton, getCard, openDashboard, waitForText } from "./support/browser.js";

const getTopicRow = (page, name) => page.locator(".topic", { has: page.getByText(name, { exact: true }) });
const listRetainedTopics = async (broker) =>
  (await (await broker.fetchApi("retained")).json()).items.map((item) => item.topic);

async function startWatch(page) {
  await getButton(page, "Watch live").click();
  await waitForText(page, /^Watching /);
}

test("the tree opens a level and a page at a time", async (t) => {
  const broker = await Broker.start(t);
  const meters = buildArray(120, (index) => [`meter/${padNumber(index)}`, `${index} kWh`]);
  await broker.publish([...meters, ["/rooted", Buffer.from([0xff, 0x00, 0x10])]], { retain: true });
  const page = await openDashboard(t, broker, "topics");
  await getButton(page, "Below meter").click();
  await waitForText(getTopicRow(page, "049"), "49 kWh");
  assert.equal(await page.locator(".topic").count(), 2 + 50);

  await getButton(page, "Next").click();
  await waitForText(page, "50 kWh");
  await getButton(page, "Next").click();
  await waitForText(page, "119 kWh");
  assert.equal(await page.locator(".topic").count(), 2 + 20);
  await getButton(page, "Previous").click();
  await waitForText(page, "Page 2");

  await getTopicRow(page, "(empty)").click();
  await getTopicRow(page, "rooted").click();
  await waitForText(getCard(page, "Topic"), "ff 00 10");
});

test("retained messages are deleted one by one, or by a filter", async (t) => {
  const broker = await Broker.start(t);
  await broker.publish(
    ["a/old", "b/old", "b/new", "lone"].map((name) => [name, "x"]),
    { retain: true },
  );
  const page = await openDashboard(t, broker, "topics");
  await getTopicRow(page, "lone").click();
  await clickAndConfirm(page, "Delete retained");
  await getTopicRow(page, "lone").waitFor({ state: "detached" });

  await page.getByLabel("Filter").fill("a/#/b");
  await getButton(page, "Find").click();
  await waitForText(page.getByRole("alert"), "Invalid topic or filter");
  await page.getByLabel("Filter").fill("+/old");
  await getButton(page, "Find").click();
  await clickAndConfirm(page, "Delete all matches");
  await waitForText(page, "Deleted 2 retained messages.");
  assert.deepEqual(await listRetainedTopics(broker), ["b/new"]);
});

test("live values join the tree, and the watch ends on request or with the page", async (t) => {
  const broker = await Broker.start(t);
  await broker.publish([["home/door", "shut"]], { retain: true });
  const page = await openDashboard(t, broker, "topics");
  await getButton(page, "Below home").click();
  await startWatch(page);
  await broker.publish([
    ["home/door", "open"],
    ["home/bell", "ding"],
    ["home/bell", "dong"],
  ]);
  await waitForText(getTopicRow(page, "door"), "open");
  await waitForText(getTopicRow(page, "bell"), "dong");
  await waitForText(getTopicRow(page, "bell"), "live 2");

  const waitForWatchEnd = () => page.waitForEvent("requestfailed", (request) => request.url().includes("/watch"));
  await Promise.all([waitForWatchEnd(), getButton(page, "Stop watching").click()]);
  await waitForText(page, "Stopped watching #: 3 messages.");
  await startWatch(page);
  await Promise.all([waitForWatchEnd(), page.getByRole("link", { name: "Clients" }).click()]);
});

test("a flood of new topics leaves the page small, and every message accounted for", async (t) => {
  const broker = await Broker.start(t);
  const page = await openDashboard(t, broker, "topics");
  await startWatch(page);
  const publisher = await broker.connect("flooder");
  for (let sent = 0; sent < 20_000; sent += 1) await publisher.publishAsync(`flood-${sent}`, "x".repeat(100));
  await waitForText(page, "no room for more live topics");
  await page.waitForFunction(() => {
    const counts = document.body.textContent.match(/[\d,]+(?= messages\.| more came)/g);
    return counts.reduce((sum, count) => sum + Number(count.replaceAll(",", "")), 0) === 20_000;
  });
  assert((await page.locator("*").count()) < 1000);
});

test("a message from the form reaches a subscriber, and a refusal is explained", async (t) => {
  const broker = await Broker.start(t);
  const subscriber = await broker.connect("lamp");
  await subscriber.subscribeAsync("lamp/set", { qos: 2, rap: true });
  const page = await openDashboard(t, broker, "publish");
  const send = async () => (await Promise.all([once(subscriber, "message"), getButton(page, "Publish").click()]))[0][2];

  await page.getByLabel("Topic").fill("lamp/set");
  await page.getByLabel("Payload").fill("on ☀");
  await page.getByLabel("QoS").selectOption("1");
  await page.getByLabel("Retain").check();
  const { payload, qos, retain } = await send();
  assert.deepEqual([String(payload), qos, retain], ["on ☀", 1, true]);
  await waitForText(page, "Published. It is retained.");

  await page.getByLabel("Encoding").selectOption("Base64");
  await page.getByLabel("Payload").fill("/wA=\n");
  assert.deepEqual([...(await send()).payload], [0xff, 0]);
  await waitForText(page, "Published.");

  await page.getByLabel("Topic").fill("lamp/#");
  await getButton(page, "Publish").click();
  await waitForText(page.getByRole("alert"), "Invalid topic");
});
