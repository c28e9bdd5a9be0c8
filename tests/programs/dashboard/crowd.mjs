// A gateway with the functions app-000 to app-999.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  click,
  GATEWAY,
  open,
  post,
  region,
  row,
  sees,
  whileCalling,
} from "./browser.mjs";

test("the page holds a screenful, however many are busy", async () => {
  const page = await open(GATEWAY);
  await sees(page, "1 to 50 of 1,000");
  await click(page, "Next");
  await row(page, "app-050").waitFor();
  await click(page, "Latency");
  await sees(page, "1 to 50 of 1,000");

  const busy = Array.from({ length: 50 }, (_, number) => `app-${900 + number}`);
  await whileCalling(busy, async () => {
    await row(page, /app-9\d\d/, /\d m?s/)
      .nth(49)
      .waitFor();
    await sees(region(page, "Traffic"), "more links");
    assert.ok((await page.locator("*").count()) < 3000);
  });
});

test("a function is found and opened by keyboard alone", async () => {
  const page = await open(GATEWAY);
  await row(page, "app-000").waitFor();
  await page.keyboard.type("/P-987");
  // A frame may still show the matches of the last letter but one.
  await page.getByRole("row").nth(2).waitFor({ state: "detached" });
  await row(page, "app-987").waitFor();
  const focused = () => page.evaluate("document.activeElement.textContent");
  for (let presses = 0; (await focused()) !== "app-987"; presses++) {
    assert.ok(presses < 10);
    await page.keyboard.press("Tab");
  }
  // The focus outlasts a change of its row.
  await post("/function/app-987");
  await row(page, /\d m?s/).waitFor();
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Functions / app-987" }).waitFor();
});
