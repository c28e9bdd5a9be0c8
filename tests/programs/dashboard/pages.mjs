// An operator at the dashboard of a project in local mode.

import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import {
  click,
  GATEWAY,
  holds,
  MARKUP,
  open,
  post,
  region,
  row,
  sees,
  whileCalling,
} from "./browser.mjs";

test("a function is seen to wake and to sleep", async () => {
  const page = await open(GATEWAY);
  await row(page, "napper", "Asleep").waitFor();
  // An open call keeps it up for as long as a slow machine needs to show that.
  const { readable, writable } = new TransformStream();
  const call = fetch(`${GATEWAY}/function/napper/echo`, {
    method: "POST",
    body: readable,
    duplex: "half",
  });
  const upload = writable.getWriter();
  await upload.write(Buffer.from("hello"));
  await row(page, "napper", "Running").waitFor();
  await upload.close();
  assert.equal(await (await call).text(), "hello");
  await row(page, "napper", "Asleep").waitFor();

  await click(region(page, "Functions"), "napper", "link");
  await sees(page, "It sleeps, because nothing has called it lately.");
  await row(region(page, "Why this size"), "1 → 0").waitFor();
  await click(page, "Wake");
  await row(region(page, "Cold starts"), /\d m?s/)
    .nth(1)
    .waitFor();
});

test("a call is tried, and its answer and log stay text", async () => {
  const page = await open(`${GATEWAY}/#/functions/shop`);
  await page.getByLabel("Path").fill("/echo");
  await page.getByText("Headers and body").click();
  await page.getByLabel("Body").fill(MARKUP);
  await click(page, "Call");
  await sees(page, "A browser sends no body with GET.");
  await page.getByLabel("Method").selectOption("POST");
  await click(page, "Call");
  await holds(region(page, "Answer"), MARKUP);
  await sees(region(page, "Logs"), `echoed ${MARKUP}`);
  await sees(page, "Trigger open: threshold 10");
  // Many frames have been drawn since it was typed.
  assert.equal(await page.getByLabel("Body").inputValue(), MARKUP);

  await click(page, "Overview", "link");
  const link = region(page, "Traffic").locator("title");
  const drawn = (hasText) =>
    link.filter({ hasText }).waitFor({ state: "attached" });
  await drawn("shop depends on vault");
  await whileCalling(["shop"], () => drawn("Callers call shop"));
});

test("a dead letter is retried, and a waiting call cancelled", async () => {
  await post("/async-function/shop/second-time");
  const page = await open(GATEWAY);
  await click(page, "1 dead letter", "link");
  await click(row(page, "shop"), "shop", "link");
  await click(row(page, "Dead letter", "422"), "Retry");
  await row(page, "Succeeded", "200").getByRole("link").click();
  await holds(region(page, "Answer"), "done");
  await sees(page, /Tries\s*2/);

  await page.goBack();
  await post("/async-function/shop/echo", "", { "slimgate-delay": "3600" });
  await click(row(page, "Queued"), "Cancel");
  await row(page, "Cancelled").waitFor();
});

test("a queue is paused, purged and resumed by keyboard", async () => {
  const page = await open(`${GATEWAY}/#/queues/vault`);
  const press = (name) =>
    page.getByRole("button", { name, exact: true }).press("Enter");
  await press("Pause");
  await page.locator("button:focus", { hasText: "Resume" }).waitFor();
  await post("/async-function/vault/echo");
  await press("Queued 1");
  await press("Purge queued calls");
  await page.getByRole("button", { name: "Queued 0" }).waitFor();

  await post("/async-function/vault/echo");
  await press("All");
  await row(page, "Queued").waitFor();
  await press("Resume");
  await row(page, "Succeeded").waitFor();
  assert.equal(await page.getByRole("row").count(), 2);
});

test("a double click starts one run, which is cancelled", async () => {
  const page = await open(`${GATEWAY}/#/jobs/slow`);
  await page.getByRole("button", { name: "Run now" }).evaluate((button) => {
    button.click();
    button.click();
  });
  await row(page, "Running").waitFor();
  await click(page.getByRole("navigation"), "Jobs", "link");
  await click(row(page, "slow"), "Running", "link");
  await click(page, "Cancel");
  await page
    .getByRole("main")
    .getByText("Cancelled", { exact: true })
    .waitFor();
  const runs = await fetch(`${GATEWAY}/job/slow?history=10`);
  assert.equal((await runs.json()).length, 1);
});

test("a bad annotation is pointed out, as text", async () => {
  // Local mode does not start with one, so it is written into a real frame.
  let frame = "";
  const stream = await fetch(
    `${GATEWAY}/status-functions-stream?activity=false`,
  );
  for await (const piece of stream.body.pipeThrough(new TextDecoderStream())) {
    frame += piece;
    if (frame.includes("\n\n")) break;
  }
  const body = `${frame.split("\n\n")[0]}\n\n`.replace(
    '"Error":null',
    `"Error":"${MARKUP}"`,
  );
  const page = await open("about:blank");
  await page.route(/status-functions-stream/, (it) => it.fulfill({ body }));
  await page.goto(GATEWAY);
  await click(page, "Faulty 1");
  await click(row(page, "bad annotation"), "napper", "link");
  await sees(page, `Bad annotation. ${MARKUP}`);
});

test("a job is run, and its log read", async () => {
  const page = await open(`${GATEWAY}/#/jobs`);
  await click(row(page, "report", /in \d/), "report", "link");
  await row(region(page, "Schedules"), "0 3 1 1 *").waitFor();
  await page.getByLabel("Arguments").fill(`monday\n${MARKUP}`);
  await click(page, "Run now");
  await row(region(page, "Runs"), "Succeeded").getByRole("link").click();
  await sees(region(page, "Log"), `report for monday ${MARKUP}`);
  await sees(page, /Exit code\s*0/);
});

test("a tool is called, and what is left out is named", async () => {
  const page = await open(`${GATEWAY}/#/mcp`);
  await row(region(page, "Diagnostics"), "vault", "404").waitFor();
  await click(page, "shop_greet");
  await sees(page, "<b>Who</b> is greeted");
  const blank = await page.getByLabel("Arguments").inputValue();
  await page.getByLabel("Arguments").fill("{");
  await click(page, "Call tool");
  await sees(page, "The arguments are not JSON");
  await page.getByLabel("Arguments").fill(blank.replace('""', '"Ada"'));
  await click(page, "Call tool");
  await holds(region(page, "Result"), "Hello, Ada");
});

test("a value and a file that hold a script are shown as text", async () => {
  await post("/data/sets/note", MARKUP);
  await post("/data/files?id=page", MARKUP, { "content-type": "text/html" });
  const page = await open(`${GATEWAY}/#/data`);
  await click(page, "note");
  await holds(region(page, "Content"), MARKUP);
  await click(page, "Delete");
  await sees(page, "Nothing is stored");

  await click(page, "Files");
  await click(page, "page");
  await holds(region(page, "Content"), MARKUP);
  assert.equal(await page.locator("main script, main img").count(), 0);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    click(page, "Download"),
  ]);
  assert.equal(await text(await download.createReadStream()), MARKUP);
});

test("every page fits a phone, and asks nothing of another origin", async () => {
  const viewport = { width: 360, height: 740 };
  const page = await open("about:blank", { viewport, colorScheme: "dark" });
  const origins = new Set();
  page.on("request", (it) => origins.add(new URL(it.url()).origin));
  for (const [address, text] of [
    ["", "napper"],
    ["functions/shop", "Trigger open"],
    ["queues", "By function"],
    ["queues/shop", "Dead letters"],
    ["jobs", "report"],
    ["jobs/report", "Schedules"],
    ["mcp", "shop_greet"],
    ["data/files", "Ids"],
    ["cluster", "Healthy"],
  ]) {
    await page.goto(`${GATEWAY}/#/${address}`);
    await sees(page.getByRole("main"), text);
    const width = await page.evaluate("document.documentElement.scrollWidth");
    assert.ok(width <= viewport.width, `${address} is ${width} wide`);
  }
  assert.deepEqual([...origins], [GATEWAY]);

  const background = () =>
    page.evaluate("getComputedStyle(document.body).backgroundColor");
  const dark = await background();
  await click(page, "Use the light theme");
  await page.reload();
  await page.getByRole("button", { name: "Use the dark theme" }).waitFor();
  assert.notEqual(await background(), dark);
});
