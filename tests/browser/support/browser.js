// Launches Chromium. A page fails its test on any script error or Content Security Policy
// violation.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { TOKEN } from "./broker.js";

const candidates = process.env.PATH.split(delimiter).map((directory) => join(directory, "chromium"));
const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
assert(executablePath, "put chromium on PATH, or its path in CHROMIUM");

const browser = await chromium.launch({
  executablePath,
  // Names under .test stand for other sites. Nothing leaves the machine.
  args: ["--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"],
});
after(() => browser.close());

export const PHONE = { viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true };

export async function newPage(t, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  const [page, errors] = [await context.newPage(), []];
  page.on("pageerror", (error) => errors.push(error.message));
  await page.exposeFunction("reportViolation", (directive) => errors.push(`violated ${directive}`));
  await page.addInitScript(() => {
    addEventListener("securitypolicyviolation", (event) => window.reportViolation(event.violatedDirective));
  });
  t.after(async () => {
    await context.close();
    assert.deepEqual(errors, []);
  });
  return Object.assign(page, { errors });
}

export async function signIn(page, token = TOKEN) {
  await page.getByLabel("Admin token").fill(token);
  await page.keyboard.press("Enter");
}

/** Opens the dashboard at `route`, and signs in. */
export async function openDashboard(t, broker, route = "", options = {}) {
  const page = await newPage(t, options);
  await page.goto(`http://${broker.admin}/#/${route}`);
  await signIn(page);
  await page.getByRole("navigation").waitFor();
  return page;
}

export const getCard = (page, name) => page.getByRole("region", { name, exact: true });
export const getButton = (scope, name) => scope.getByRole("button", { name, exact: true });

/** Waits until `scope` shows `text`. */
export const waitForText = (scope, text) => scope.getByText(text).first().waitFor();

/** Clicks the button `name`, and confirms the dialog that it opens. */
export async function clickAndConfirm(page, name) {
  await getButton(page, name).click();
  await getButton(page.getByRole("dialog"), name).click();
}
