// Starts the real binary on ephemeral ports, and connects MQTT.js clients to it.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import mqtt from "mqtt";

export const TOKEN = "a-token-for-the-tests";
export const LISTENER = '[[listener]]\nbind = "127.0.0.1:0"\n';

const BINARY = resolve(import.meta.dirname, "../../..", process.env.WEIRMQ_BINARY ?? "target/debug/weirmq");

export class Broker {
  #clients = [];
  #process;
  #exit;

  /** `config` is TOML without an [admin] section. `files` are written to the config's directory. */
  static async start(t, config = LISTENER, files = {}) {
    const broker = new Broker();
    broker.directory = mkdtempSync(join(tmpdir(), "weirmq-"));
    broker.config = config;
    t.after(async () => {
      await broker.stop();
      rmSync(broker.directory, { recursive: true });
    });
    for (const [name, content] of Object.entries(files)) writeFileSync(join(broker.directory, name), content);
    await broker.run();
    return broker;
  }

  /** After a stop, the admin listener binds its previous port again. */
  async run(token = TOKEN) {
    const config = join(this.directory, "weirmq.toml");
    const admin = `[admin]\nbind = "${this.admin ?? "127.0.0.1:0"}"\ntoken = "${token}"`;
    writeFileSync(config, `${this.config}\n${admin}\n[log]\nformat = "json"\n`);
    this.#process = spawn(BINARY, ["--config", config], { stdio: ["ignore", "ignore", "pipe"] });
    this.#exit = once(this.#process, "close");
    this.admin = undefined;
    /** The ports of the MQTT listeners, in the order of the config. */
    this.ports = [];

    const [log, listeners] = [[], this.config.split("[[listener]]").length - 1];
    await new Promise((resolveReady, reject) => {
      this.#exit.then(() => reject(new Error(`the broker has exited:\n${log.join("\n")}`)), reject);
      createInterface(this.#process.stderr).on("line", (line) => {
        log.push(line);
        if (!line.includes('"listening"')) return;
        const { kind, address } = JSON.parse(line);
        if (kind === "admin") this.admin = address;
        else this.ports.push(Number(address.split(":").at(-1)));
        if (this.admin && this.ports.length === listeners) resolveReady();
      });
    });
  }

  async stop() {
    for (const client of this.#clients.splice(0)) client.end(true);
    this.#process.kill("SIGKILL");
    await this.#exit;
  }

  async connect(clientId, options = {}) {
    const defaults = { clientId, protocolVersion: 5, reconnectPeriod: 0, keepalive: 0 };
    const client = await mqtt.connectAsync(`mqtt://127.0.0.1:${this.ports[0]}`, { ...defaults, ...options }, false);
    // Some tests make the broker disconnect clients.
    client.on("error", () => {});
    // Each publish that finds the socket full adds a listener.
    client.stream.setMaxListeners(0);
    this.#clients.push(client);
    return client;
  }

  /** Connects a subscriber that receives one message and never acknowledges it, so later ones are queued. */
  async connectStalledSubscriber(clientId, filter, { properties, ...options } = {}) {
    const client = await this.connect(clientId, { ...options, properties: { ...properties, receiveMaximum: 1 } });
    await client.subscribeAsync(filter, { qos: 1 });
    client.handleMessage = () => {};
    return client;
  }

  /** Creates a persistent session, and disconnects its client. */
  async createOfflineSession(clientId, filter) {
    const client = await this.connect(clientId, { clean: false, properties: { sessionExpiryInterval: 3600 } });
    await client.subscribeAsync(filter, { qos: 1 });
    await client.endAsync();
  }

  /** Resolves once each `[topic, payload]` is acknowledged. */
  async publish(messages, options = {}) {
    const client = await this.connect("");
    await Promise.all(messages.map(([topic, payload]) => client.publishAsync(topic, payload, { qos: 1, ...options })));
    await client.endAsync();
  }

  fetchApi(path, token = TOKEN) {
    return fetch(`http://${this.admin}/api/v1/${path}`, { headers: { Authorization: `Bearer ${token}` } });
  }
}

export const buildArray = (count, createItem) => Array.from({ length: count }, (_, index) => createItem(index));
export const padNumber = (number) => String(number).padStart(3, "0");
