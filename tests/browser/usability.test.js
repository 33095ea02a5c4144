import assert from "node:assert/strict";
import { test } from "node:test";
import { Broker, buildArray } from "./support/broker.js";
import { getButton, getCard, openDashboard, PHONE, waitForText } from "./support/browser.js";

const getFocusedName = (page) =>
  page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

async function tabTo(page, name, key = "Tab") {
  for (let presses = 0; (await getFocusedName(page)) !== name; presses += 1) {
    assert(presses < 30, `${key} does not reach ${name}`);
    await page.keyboard.press(key);
  }
}

test("the keyboard alone finds a client and deletes its backlog", async (t) => {
  const broker = await Broker.start(t);
  await broker.createOfflineSession("archive", "t");
  await broker.publish([["t", "x"]]);
  const page = await openDashboard(t, broker);
  await tabTo(page, "Clients", "Shift+Tab");
  await page.keyboard.press("Enter");
  await waitForText(page, "1–1 of 1");
  await tabTo(page, "archive");
  await page.keyboard.press("Enter");
  await getCard(page, "Session").waitFor();

  await tabTo(page, "Delete backlog");
  await page.keyboard.press("Enter");
  assert.equal(await getFocusedName(page), "Cancel");
  await page.keyboard.press("Escape");
  assert.equal(await getFocusedName(page), "Delete backlog");
  for (const key of ["Enter", "Tab", "Enter"]) await page.keyboard.press(key);
  await waitForText(page, "Deleted 1 waiting message.");
  await waitForText(getCard(page, "Waiting"), /^0$/);
  assert.equal(await getFocusedName(page), "Delete backlog");
});

test("the focus stays on a row that a refresh moves, and in the list when the row goes", async (t) => {
  const broker = await Broker.start(t);
  await Promise.all([broker.connect("a"), broker.connect("b")]);
  const last = await broker.connectStalledSubscriber("c", "t");
  const page = await openDashboard(t, broker, "clients?state=healthy");
  await waitForText(page, "1–3 of 3");
  await tabTo(page, "c");
  await broker.publish(buildArray(2, () => ["t", "x"]));
  await waitForText(page.locator("tbody tr").first(), /^c$/);
  assert.equal(await getFocusedName(page), "c");

  last.stream.destroy();
  await waitForText(page, "1–2 of 2");
  await page.keyboard.press("Tab");
  assert.equal(await getFocusedName(page), "a");
});

test("the keyboard opens the tree, and keeps its focus", async (t) => {
  const broker = await Broker.start(t);
  await broker.publish([["home/door", "shut"]], { retain: true });
  const page = await openDashboard(t, broker, "topics");
  await getButton(page, "Below home").waitFor();
  await tabTo(page, "Below home");
  await page.keyboard.press("Space");
  await waitForText(page, "shut");
  await broker.publish([["attic", "dusty"]], { retain: true });
  await waitForText(page, "dusty");
  assert.equal(await getFocusedName(page), "Below home");
});

test("every page fits a phone, however long the names", async (t) => {
  const broker = await Broker.start(t);
  const long = "W".repeat(2000);
  await broker.connectStalledSubscriber(long, long, { username: long });
  await broker.publish(
    buildArray(2, () => [long, long]),
    { retain: true },
  );
  const page = await openDashboard(t, broker, "", PHONE);
  const expectFitsViewport = async (ready) => {
    await ready.first().waitFor();
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), PHONE.viewport.width, page.url());
  };
  const open = (name) => page.getByRole("navigation").getByRole("link", { name }).tap();

  await expectFitsViewport(page.getByText(/is .* behind/));
  await open("Clients");
  await expectFitsViewport(page.getByRole("meter"));
  await page.getByRole("link", { name: long }).tap();
  await expectFitsViewport(getCard(page, "Subscriptions"));
  await open("Topics");
  await page.locator(".topic").tap();
  await expectFitsViewport(getButton(page, "Delete retained"));
  await open("Publish");
  await expectFitsViewport(page.getByLabel("Payload"));
});
