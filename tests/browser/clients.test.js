import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Broker, buildArray, padNumber } from "./support/broker.js";
import { clickAndConfirm, getButton, getCard, openDashboard, waitForText } from "./support/browser.js";

const getClientIds = (page) => page.locator("tbody a").allTextContents();

test("clients are sorted by lag, and can be searched, filtered and paged", async (t) => {
  const broker = await Broker.start(t);
  await Promise.all(buildArray(60, (index) => broker.connect(`idle-${padNumber(index)}`)));
  await broker.connectStalledSubscriber("worst", "first");
  await broker.createOfflineSession("away", "second");
  await broker.publish(buildArray(3, () => ["first", "x"]));
  await broker.publish([["second", "x"]]);

  const page = await openDashboard(t, broker, "clients");
  await waitForText(page, "1–50 of 62");
  assert.deepEqual((await getClientIds(page)).slice(0, 3), ["worst", "away", "idle-000"]);
  const bars = await page.getByRole("meter").evaluateAll((all) => all.map((bar) => bar.value > 0));
  assert.deepEqual([bars.length, bars[0], bars[2]], [50, true, false]);

  await getButton(page, "Next").click();
  await waitForText(page, "51–62 of 62");
  await page.getByLabel("Search").fill("idle-05");
  await waitForText(page, "1–10 of 10");
  await page.getByRole("link", { name: "idle-051" }).click();
  await getCard(page, "Session").waitFor();
  await page.goBack();
  await waitForText(page, "1–10 of 10");

  await page.getByLabel("State").selectOption("offline");
  await waitForText(page, "No client matches.");
  await page.getByLabel("Search").clear();
  await waitForText(page, "1–1 of 1");
  assert.deepEqual(await getClientIds(page), ["away"]);
});

test("a client is disconnected only once the operator confirms", async (t) => {
  const broker = await Broker.start(t);
  const client = await broker.connect("lamp", { clean: false, properties: { sessionExpiryInterval: 60 } });
  await client.subscribeAsync("home/+/set", { qos: 1, nl: true });
  const page = await openDashboard(t, broker, "client?id=lamp");
  await waitForText(getCard(page, "Subscriptions"), "home/+/set");
  await waitForText(getCard(page, "Subscriptions"), "no local · QoS 1");

  await getButton(page, "Disconnect").click();
  await getButton(page, "Cancel").click();
  await client.publishAsync("still/here", "", { qos: 1 });

  const [[disconnectPacket]] = await Promise.all([once(client, "disconnect"), clickAndConfirm(page, "Disconnect")]);
  assert.equal(disconnectPacket.reasonCode, 0x98);
  await waitForText(getCard(page, "Last disconnect"), /operator/i);
  assert(await getButton(page, "Disconnect").isDisabled());
});

test("a backlog and then its session are deleted", async (t) => {
  const broker = await Broker.start(t);
  await broker.createOfflineSession("archive", "t");
  await broker.publish(buildArray(7, () => ["t", "x"]));
  const page = await openDashboard(t, broker, "client?id=archive");
  await waitForText(getCard(page, "Waiting"), /^7$/);

  await clickAndConfirm(page, "Delete backlog");
  await waitForText(page, "Deleted 7 waiting messages.");
  await waitForText(getCard(page, "Drops"), /^Deleted.*7$/);

  await clickAndConfirm(page, "Delete session");
  await waitForText(page, "Deleted the session");
  assert.equal((await (await broker.fetchApi("clients?state=offline")).json()).total, 0);
});

test("the page of an unknown client says so, and fills once it connects", async (t) => {
  const broker = await Broker.start(t);
  const page = await openDashboard(t, broker, "client?id=late");
  await waitForText(page, "There is no session with that client id");
  await broker.connect("late");
  await waitForText(page, "healthy");
});
