import assert from "node:assert/strict";
import { test } from "node:test";
import { Broker, buildArray } from "./support/broker.js";
import { getButton, getCard, newPage, openDashboard, waitForText } from "./support/browser.js";

const MARKUP = `<img src=x onerror="alert(1)" class=injected><script class=injected>alert(2)`;
const countInjectedElements = (page) => page.locator(".injected").count();

test("markup in a client id, a user name or a filter stays text", async (t) => {
  const broker = await Broker.start(t);
  const id = `${MARKUP}/../?id=a&b#c%20+`;
  await broker.connectStalledSubscriber(id, `${MARKUP}/+`, { username: `user${MARKUP}` });
  await broker.publish(buildArray(2, () => [`${MARKUP}/a`, "x"]));

  const page = await openDashboard(t, broker);
  await waitForText(page.locator(".answer"), id);
  assert.equal(await countInjectedElements(page), 0);
  await page.getByRole("link", { name: "All clients" }).click();
  await waitForText(page, `user${MARKUP}`);
  assert.equal(await countInjectedElements(page), 0);
  await page.getByRole("link", { name: id }).click();
  await waitForText(getCard(page, "Subscriptions"), `${MARKUP}/+`);
  await getButton(page, "Delete session").click();
  await waitForText(page.getByRole("dialog"), id);
  assert.equal(await countInjectedElements(page), 0);
});

test("markup in a topic or a payload stays text, retained or live", async (t) => {
  const broker = await Broker.start(t);
  await broker.publish(
    [
      [MARKUP, `retained${MARKUP}`],
      ["__proto__", "harmless"],
    ],
    { retain: true },
  );
  const page = await openDashboard(t, broker, "topics");
  await waitForText(page, "harmless");
  await page.getByText(MARKUP, { exact: true }).click();
  await waitForText(getCard(page, "Topic"), `retained${MARKUP}`);

  await getButton(page, "Watch live").click();
  await waitForText(page, /^Watching /);
  await broker.publish([[MARKUP, `live${MARKUP}`]]);
  await waitForText(getCard(page, "Live messages"), `live${MARKUP}`);
  await waitForText(getCard(page, "Topic"), `live${MARKUP}`);
  assert.equal(await countInjectedElements(page), 0);

  await page.getByRole("link", { name: "Publish here" }).click();
  assert.equal(await page.getByRole("textbox", { name: "Topic" }).inputValue(), MARKUP);
});

test("a character that would reverse a name is escaped", async (t) => {
  const broker = await Broker.start(t);
  await broker.connect("pump\u202e21");
  await waitForText(await openDashboard(t, broker, "clients"), "pump\\u202e21");
});

test("the browser itself refuses markup from a string, and being framed", async (t) => {
  const broker = await Broker.start(t);
  const page = await newPage(t);
  const headers = (await page.goto(`http://${broker.admin}/`)).headers();
  assert.match(headers["content-security-policy"], /default-src 'none';.*frame-ancestors 'none'/);
  assert.doesNotMatch(headers["content-security-policy"], /unsafe|\*/);
  assert.deepEqual([headers["x-content-type-options"], headers["referrer-policy"]], ["nosniff", "no-referrer"]);

  const outcome = await page.evaluate(async () => {
    const reported = new Promise((resolve) => addEventListener("securitypolicyviolation", resolve));
    try {
      document.body.innerHTML = "<b>markup</b>";
    } catch (error) {
      // Reports arrive in order, so once this one has, so has that of the violation.
      await reported.then(() => window.reportViolation("nothing else"));
      return error.name;
    }
  });
  assert.equal(outcome, "TypeError");
  assert.deepEqual(page.errors.splice(0), ["violated require-trusted-types-for", "violated nothing else"]);
});
