// Chromium for the dashboard's scenarios, in front of the gateway that GATEWAY names.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { after, afterEach } from "node:test";
import { setTimeout } from "node:timers/promises";

// Unlike `import`, this looks in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");

export const { GATEWAY, TOKEN } = process.env;
/** In local mode a caller is an outsider when its Host is not a loopback name. */
export const OUTSIDE = GATEWAY.replace("127.0.0.1", "outside.test");
export const MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>";

const PATIENCE_MS = 45_000;

const browser = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"]).toString().trim(),
  args: [
    "--no-proxy-server",
    "--host-resolver-rules=MAP outside.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
const faults = [];

/** Whatever a scenario is about, it fails on an exception, an alert or a breach of the policy. */
export async function open(address, options = {}) {
  const context = await browser.newContext(options);
  context.setDefaultTimeout(PATIENCE_MS);
  context.on("weberror", (it) => faults.push(it.error().stack));
  context.on("console", (it) => {
    // A frame is refused to whoever asks for it, which is no fault of the dashboard's.
    const isOwn = !it.text().includes("frame-ancestors");
    if (isOwn && /Content Security Policy|Trusted/.test(it.text()))
      faults.push(it.text());
  });
  context.on("dialog", (it) => {
    if (it.type() !== "confirm") faults.push(`alert: ${it.message()}`);
    it.accept();
  });
  const page = await context.newPage();
  await page.goto(address);
  return page;
}

afterEach(async () => {
  await Promise.all(browser.contexts().map((it) => it.close()));
  assert.deepEqual(faults.splice(0), []);
});
after(() => browser.close());

export const click = (scope, name, role = "button") =>
  scope.getByRole(role, { name, exact: true }).click();
export const region = (scope, name) =>
  scope.getByRole("region", { name, exact: true });
export const row = (scope, ...texts) =>
  texts.reduce(
    (rows, hasText) => rows.filter({ hasText }),
    scope.getByRole("row"),
  );
export const sees = (scope, text) => scope.getByText(text).first().waitFor();

/** Waits for a text, since a frame may be drawn before it is there, and allows no other. */
export async function holds(place, hasText) {
  assert.equal(await place.filter({ hasText }).textContent(), hasText);
}

/** A request from the test itself, which is an internal caller in local mode. */
export async function post(path, body, headers) {
  const answer = await fetch(GATEWAY + path, { method: "POST", body, headers });
  assert.ok(answer.ok, `${path}: ${answer.status} ${await answer.text()}`);
  return answer;
}

/** The page forgets old calls, so they go on until it has shown what is looked for. */
export async function whileCalling(names, look) {
  let isDone = false;
  const calling = async () => {
    while (!isDone) {
      for (const name of names) await post(`/function/${name}/health`);
      await setTimeout(500);
    }
  };
  const looking = look().finally(() => {
    isDone = true;
  });
  await Promise.all([calling(), looking]);
}
