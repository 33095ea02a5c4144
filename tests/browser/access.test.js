import assert from "node:assert/strict";
import { test } from "node:test";
import { Broker, TOKEN } from "./support/broker.js";
import { getButton, newPage, openDashboard, signIn, waitForText } from "./support/browser.js";

test("a wrong token is refused, and the right one lasts for the tab and is in no URL", async (t) => {
  const broker = await Broker.start(t);
  const [page, urls] = [await newPage(t), []];
  page.on("request", (request) => urls.push(request.url()));
  await page.goto(`http://${broker.admin}/`);
  await signIn(page, "žeton");
  await waitForText(page, "it can hold only ASCII");
  await signIn(page, "a guess");
  await waitForText(page, /^The admin token is wrong$/);
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);

  await signIn(page, ` ${TOKEN} `);
  await waitForText(page, "Nothing lost");
  await page.reload();
  await waitForText(page, "Nothing lost");
  assert.deepEqual(await page.evaluate(() => [localStorage.length, document.cookie]), [0, ""]);
  assert.deepEqual(
    urls.filter((url) => url.includes(TOKEN) || !url.startsWith(`http://${broker.admin}/`)),
    [],
  );

  await getButton(page, "Sign out").click();
  await page.getByLabel("Admin token").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test("an outage is shown above the last data, and clears on recovery", async (t) => {
  const broker = await Broker.start(t);
  const page = await openDashboard(t, broker);
  await waitForText(page, "Nothing lost");
  await broker.stop();
  await waitForText(page.getByRole("alert"), "The broker can't be reached. What you see is from");
  await waitForText(page, "Nothing lost");

  await broker.run();
  await page.getByText("can't be reached").waitFor({ state: "detached" });
});

test("a token that has been replaced leads back to the prompt", async (t) => {
  const broker = await Broker.start(t);
  const page = await openDashboard(t, broker, "clients");
  await broker.stop();
  await broker.run("another-token-for-the-tests");
  await waitForText(page, "no longer accepts that token");
  await signIn(page, "another-token-for-the-tests");
  await waitForText(page, "There are no clients yet.");
});

test("a hidden tab sends no requests", async (t) => {
  const broker = await Broker.start(t);
  const page = await newPage(t);
  await page.clock.install();
  await page.goto(`http://${broker.admin}/`);
  await signIn(page);
  await waitForText(page, "Nothing lost");
  // A headless browser's tabs are always visible.
  const setHidden = (value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  };
  await page.evaluate(setHidden, true);
  await page.evaluate(() => {
    const { fetch } = window;
    window.requestedUrls = [];
    window.fetch = (url, init) => window.requestedUrls.push(url) && fetch(url, init);
  });
  await page.clock.runFor(60_000);
  assert.deepEqual(await page.evaluate(() => window.requestedUrls), []);

  await page.evaluate(setHidden, false);
  assert((await page.evaluate(() => window.requestedUrls)).includes("api/v1/status"));
});
