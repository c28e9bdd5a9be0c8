// What an outsider sees, and what a function's page can reach.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";
import {
  click,
  GATEWAY,
  OUTSIDE,
  open,
  region,
  row,
  sees,
  TOKEN,
} from "./browser.mjs";

async function enter(page, token) {
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
}

async function signIn(page) {
  await click(page, "Admin token");
  await enter(page, TOKEN);
  await page.getByRole("button", { name: "Forget token" }).waitFor();
}

test("an outsider sees public functions until the token is entered", async () => {
  const page = await open(OUTSIDE);
  await row(page, "shop").waitFor();
  assert.doesNotMatch(await page.content(), /vault/);
  await click(page, "Data", "link");
  await sees(page, "Data is private");
  await click(page, "MCP", "link");
  await sees(page, "This page needs the token");
  await click(page, "Cluster", "link");
  await click(page, "Enter the admin token");
  await enter(page, "a guess");
  await sees(page, "That is not the admin token.");
  await enter(page, TOKEN);
  await sees(page, "Healthy");
  await click(page, "MCP", "link");
  await sees(page, "shop_greet");
  await click(page, "Overview", "link");
  await row(page, "vault", "private").waitFor();

  const kept = await page.evaluate(() => [
    { ...localStorage },
    { ...sessionStorage },
    [document.cookie, location.href, window.name, history.state],
    [...document.querySelectorAll("input")].map((it) => it.value),
  ]);
  assert.ok(!JSON.stringify(kept).includes(TOKEN));

  await click(page, "Forget token");
  await sees(page, "showing what is public");
  await row(page, "shop").waitFor();
  assert.doesNotMatch(await page.content(), /vault/);
});

test("a function cannot redirect a call that has the token", async () => {
  const page = await open(`${OUTSIDE}/#/functions/shop`);
  await signIn(page);
  await region(page, "Why this size").waitFor();
  await page.getByLabel("Method").selectOption("POST");
  await page.getByLabel("Path").fill("/away");
  await click(page, "Call");
  await sees(page, "a redirect, which is not followed");
  assert.equal((await fetch(`${GATEWAY}/data/sets/planted`)).status, 404);
});

test("a function's page cannot reach into the dashboard", async () => {
  const page = await open(`${GATEWAY}/function/shop/page`);
  const [dashboard] = await Promise.all([
    page.context().waitForEvent("page"),
    page.evaluate("void (window.opened = open('/'))"),
  ]);
  await row(dashboard, "shop").waitFor();
  assert.equal(await dashboard.evaluate("opener"), null);
  await page.waitForFunction(() => window.opened.closed);

  const worker = await page.evaluate(() =>
    navigator.serviceWorker.register("worker.js", { scope: "/" }).then(
      () => "registered",
      (error) => error.name,
    ),
  );
  assert.equal(worker, "SecurityError");

  const framed = await page.evaluate(async () => {
    const frame = document.createElement("iframe");
    frame.src = "/";
    document.body.append(frame);
    await new Promise((resolve) => frame.addEventListener("load", resolve));
    return frame.contentDocument?.title;
  });
  assert.equal(framed, undefined);
});

test("a lost connection shows and mends, and a token that is no longer good is dropped", async (t) => {
  const sockets = [];
  let isCut = false;
  const relay = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(new URL(GATEWAY).port, "127.0.0.1");
    near.pipe(far).pipe(near);
    for (const it of [near, far]) sockets.push(it.on("error", () => {}));
  });
  const cut = () => {
    isCut = true;
    for (const it of sockets) it.destroy();
  };
  t.after(() => {
    relay.close();
    cut();
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");

  const page = await open(`http://127.0.0.1:${relay.address().port}`);
  await row(page, "shop").waitFor();
  await signIn(page);
  cut();
  await sees(page.getByRole("alert"), "No connection to the gateway.");
  assert.equal(await row(page, "shop").count(), 1);
  const headers = { authorization: "Bearer an-old-token" };
  await page.route(/status-functions-stream/, (it) => it.continue({ headers }));
  isCut = false;
  await page.getByText("Live", { exact: true }).waitFor();
  assert.equal(await page.getByText("No connection").count(), 0);
  await page.getByRole("button", { name: "Admin token" }).waitFor();
});
