// A gateway with the functions app-000 to app-999.

import assert from "node:assert/strict";
import { test } from "node:test";
import { click, GATEWAY, open, post, region, row, sees } from "./browser.mjs";

test("the page holds a screenful, however many are busy", async () => {
  const page = await open(GATEWAY);
  await sees(page, "1 to 50 of 1,000");
  const name = (number) => `app-${String(number).padStart(3, "0")}`;
  for (let number = 0; number < 100; number++)
    await post(`/function/${name(number)}`);
  await sees(region(page, "Traffic"), "more links");
  assert.ok((await page.locator("*").count()) < 3000);

  await click(page, "Next");
  await row(page, "app-050").waitFor();
  await click(page, "Latency");
  await sees(page, "1 to 50 of 1,000");
  assert.match(await page.getByRole("row").nth(50).textContent(), /\d m?s/);
});

test("a function is found and opened by keyboard alone", async () => {
  const page = await open(GATEWAY);
  await row(page, "app-000").waitFor();
  await page.keyboard.type("/P-987");
  await row(page, "app-987").waitFor();
  assert.equal(await page.getByRole("row").count(), 2);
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
