import assert from "node:assert/strict";
import { test } from "node:test";
import { Broker, buildArray, LISTENER } from "./support/broker.js";
import { getButton, getCard, openDashboard, waitForText } from "./support/browser.js";

const LOSS = "Did I lose anything?";
const LAG = "Who is falling behind?";
const buildConfig = (strategy) => `${LISTENER}[backpressure]\nstrategy = "${strategy}"\nmax_messages = 5\n`;
const getChartSvg = async (page, name) =>
  decodeURIComponent(await getCard(page, name).locator("img[src]").getAttribute("src"));

test("the overview names the lagging client and counts its drops", async (t) => {
  const broker = await Broker.start(t, buildConfig("drop"));
  const page = await openDashboard(t, broker);
  await waitForText(getCard(page, LOSS), "Nothing lost");
  await waitForText(getCard(page, LAG), "Everyone keeps up");

  await broker.connectStalledSubscriber("stalled", "t");
  // One is in flight, and five wait.
  await broker.publish(buildArray(26, () => ["t", "x"]));
  await waitForText(getCard(page, LOSS), "20 messages dropped");
  await waitForText(getCard(page, LOSS), /^Flow full.*20$/);
  await waitForText(getCard(page, LAG), /^stalled is .* behind$/);
  await waitForText(getCard(page, LAG), "5 of 5 messages");
  const { y, height } = await getCard(page, "Drops").boundingBox();
  assert(y + height < page.viewportSize().height);

  await getCard(page, LAG).getByRole("link", { name: "stalled" }).click();
  await waitForText(getCard(page, "Drops"), /^Flow full.*20$/);
});

test("a slow consumer's disconnect is part of the loss summary", async (t) => {
  const broker = await Broker.start(t, buildConfig("error"));
  await broker.connectStalledSubscriber("stalled", "t");
  await broker.publish(buildArray(26, () => ["t", "x"]));
  await waitForText(getCard(await openDashboard(t, broker), LOSS), /^Slow consumers.*1$/);
});

test("what the ACL withholds is not counted as loss", async (t) => {
  const acl = "topic readwrite open\ntopic write secret\n";
  const broker = await Broker.start(t, `${LISTENER}[auth]\nacl_file = "acl"\n`, { acl });
  await (await broker.connect("curious")).subscribeAsync("#");
  await broker.publish(buildArray(3, () => ["secret", "x"]));
  const loss = getCard(await openDashboard(t, broker), LOSS);
  await waitForText(loss, "Not a loss: 3 withheld by the ACL");
  await waitForText(loss, "Nothing lost");
});

test("a bridge shows its state, and when the remote stops, its backlog and its last error", async (t) => {
  const remote = await Broker.start(t);
  const topics = 'topics = [{ filter = "t", direction = "out", qos = 1 }]';
  const broker = await Broker.start(
    t,
    `${LISTENER}[[bridge]]\nname = "central"\naddress = "127.0.0.1:${remote.ports[0]}"\n${topics}\n`,
  );
  const bridges = getCard(await openDashboard(t, broker), "Bridges");
  await waitForText(bridges, "$bridge/central");
  await waitForText(bridges, /^connected$/);

  await remote.stop();
  await waitForText(bridges, /^down$/);
  await broker.publish(buildArray(3, () => ["t", "x"]));
  await waitForText(bridges, "3 messages");
  await waitForText(bridges, /^Last error, .* ago: \w+/);
});

test("storage and memory are shown, and storage that is off says so", async (t) => {
  const page = await openDashboard(t, await Broker.start(t));
  await getCard(page, "Storage").getByRole("meter", { name: "Live data" }).waitFor();
  await getCard(page, "Memory").getByRole("meter", { name: "Flows" }).waitFor();
  const ephemeral = await Broker.start(t, `${LISTENER}[storage]\nenabled = false\n`);
  await waitForText(await openDashboard(t, ephemeral), "Storage is off");
});

test("the charts show earlier traffic, and follow the theme and the width", async (t) => {
  const broker = await Broker.start(t);
  await broker.publish(buildArray(100, () => ["t", "x"]));
  const page = await openDashboard(t, broker, "", { colorScheme: "dark" });
  await getCard(page, "Messages")
    .getByRole("img", { name: /^Received peaked at [1-9]/ })
    .waitFor();
  const getLabelColor = () =>
    page.evaluate(() => getComputedStyle(document.body).getPropertyValue("--labels").toUpperCase());
  const dark = await getLabelColor();
  assert((await getChartSvg(page, "Messages")).includes(dark));

  await getButton(page, "Light theme").click();
  const light = await getLabelColor();
  assert.notEqual(light, dark);
  await getCard(page, "Messages")
    .locator(`img[src*="${encodeURIComponent(light)}"]`)
    .waitFor();

  await page.setViewportSize({ width: 700, height: 800 });
  await page.waitForFunction(() => {
    const image = document.querySelector(".charts img");
    return image.naturalWidth > 600 && image.naturalWidth === image.clientWidth;
  });
  await page.reload();
  await getButton(page, "Dark theme").waitFor();
});

test("a chart needs the token, a size within the limits and #rrggbb colors", async (t) => {
  const broker = await Broker.start(t);
  const params = {
    width: 300,
    height: 100,
    labels: "#000000",
    received: "#111111",
    sent: "#222222",
    dropped: "#333333",
  };
  const fetchCharts = (change, token) =>
    broker.fetchApi(`charts?${new URLSearchParams({ ...params, ...change })}`, token);
  assert.equal((await fetchCharts({})).status, 200);
  assert.equal((await fetchCharts({}, "a guess")).status, 401);
  assert.match(
    (await (await fetchCharts({ width: 99_999 })).json()).error,
    /width: expected an integer from 100 to 2000/,
  );
  for (const sent of ['"><a/>', "#+12345", "#12345", "red"]) {
    assert.match((await (await fetchCharts({ sent })).json()).error, /sent: expected a color/);
  }
});
