// MQTT.js in a page, as a web application would use it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";
import { Broker, LISTENER } from "./support/broker.js";
import { newPage } from "./support/browser.js";

const WEBSOCKET = `${LISTENER}protocol = "websocket"\n`;
const LOGIN = { username: "web", password: "correct horse" };
const AUTH = `[auth]\nusername = "${LOGIN.username}"\npassword = "${LOGIN.password}"\n`;
const TLS = 'tls = { cert = "server.pem", key = "server.pem" }\n';
const SELF_SIGNED = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout -";
const FILES = { "server.pem": execFileSync("openssl", SELF_SIGNED.split(" "), { stdio: "pipe" }) };

const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end("<title>app</title>"));
await once(site.listen(0, "127.0.0.1"), "listening");
after(() => site.close());
const origin = (host) => `http://${host}:${site.address().port}`;

async function openApplication(t, host) {
  const page = await newPage(t, { ignoreHTTPSErrors: true });
  await page.goto(origin(host));
  await page.addScriptTag({ path: join(import.meta.dirname, "node_modules/mqtt/dist/mqtt.min.js") });
  return page;
}

/** Resolves to `connected`, the code of a refusal, or `closed`. */
function connect(page, url, options = {}) {
  const attempt = ([url, options]) =>
    new Promise((resolve) => {
      window.client = window.mqtt.connect(url, { reconnectPeriod: 0, ...options });
      window.client.on("connect", () => resolve("connected"));
      window.client.on("error", (error) => resolve(error.code ?? "closed"));
      window.client.on("close", () => resolve("closed"));
    });
  return page.evaluate(attempt, [url, options]);
}

for (const [scheme, tls] of [
  ["ws", ""],
  ["wss", TLS],
]) {
  for (const [version, protocolVersion, badLogin] of [
    ["3.1.1", 4, 4],
    ["5", 5, 0x86],
  ]) {
    test(`MQTT ${version} over ${scheme} logs in, and exchanges messages with a TCP client`, async (t) => {
      const broker = await Broker.start(t, LISTENER + WEBSOCKET + tls + AUTH, FILES);
      const [page, url] = [await openApplication(t, "app.test"), `${scheme}://127.0.0.1:${broker.ports[1]}/mqtt`];
      assert.equal(await connect(page, url, { protocolVersion, ...LOGIN, password: "a guess" }), badLogin);
      assert.equal(await connect(page, url, { protocolVersion, ...LOGIN }), "connected");

      const echo = await broker.connect("echo", LOGIN);
      await echo.subscribeAsync("ping", { qos: 2 });
      echo.on("message", (_, payload, { qos }) => echo.publish("pong", payload, { qos }));
      // The large one spans many frames and TLS records.
      for (const [qos, text] of [
        [0, "héllo"],
        [1, "0123456789".repeat(50_000)],
        [2, ""],
      ]) {
        const roundTrip = async ([qos, text]) => {
          await window.client.subscribeAsync("pong", { qos: 2 });
          const reply = new Promise((resolve) => window.client.once("message", (_, __, packet) => resolve(packet)));
          await window.client.publishAsync("ping", text, { qos });
          return reply.then((packet) => [packet.qos, String(packet.payload)]);
        };
        assert.deepEqual(await page.evaluate(roundTrip, [qos, text]), [qos, text]);
      }
    });
  }

  test(`an anonymous ${scheme} listener takes loopback and listed pages, and refuses a foreign one`, async (t) => {
    const broker = await Broker.start(
      t,
      `${WEBSOCKET}${tls}allowed_origins = ["${origin("app.test")}"]\n${WEBSOCKET}${tls}`,
      FILES,
    );
    const [listing, plain] = broker.ports.map((port) => `${scheme}://127.0.0.1:${port}`);
    assert.equal(await connect(await openApplication(t, "localhost"), plain), "connected");
    assert.equal(await connect(await openApplication(t, "app.test"), listing), "connected");

    const foreign = await openApplication(t, "foreign.test");
    for (const url of [plain, listing]) {
      const forbidden = foreign.waitForEvent("console", (line) => line.text().includes("response code: 403"));
      assert.equal(await connect(foreign, url), "closed");
      await forbidden;
    }
  });
}
