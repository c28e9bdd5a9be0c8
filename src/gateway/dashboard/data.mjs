// Browsing sets, hashsets and files.

import { action } from "./actions.mjs";
import { hasToken, json, path, Refused, remove, request } from "./api.mjs";
import { bodyView, preview } from "./body.mjs";
import { h } from "./dom.mjs";
import { fromTicks } from "./format.mjs";
import { poll, showChosen, task } from "./page.mjs";
import {
  card,
  choices,
  code,
  empty,
  facts,
  heading,
  loaded,
  padded,
  search,
  when,
} from "./parts.mjs";
import { locked } from "./sign_in.mjs";
import { cursor, PAGE_ROWS, table } from "./table.mjs";

/** @import { Preview } from "./body.mjs" */
/** @import { Task } from "./page.mjs" */
/** @typedef {{id: string, expireAtUtcTicks: number | null}} Entry */

const LIST_EVERY_MS = 5000;

/**
 * A link cannot carry the token, so with one the bytes pass through the page.
 * @param {string} target
 * @param {string} name
 * @param {AbortSignal} signal
 */
async function download(target, name, signal) {
  const link = document.createElement("a");
  [link.href, link.download] = [target, name];
  if (!hasToken()) return link.click();
  const content = await (await request(target, { signal })).blob();
  // Under its own type, an uploaded page could run in this origin.
  const type = "application/octet-stream";
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.click();
  URL.revokeObjectURL(link.href);
}

/** @type {import("./page.mjs").Page} */
export function data({ names, signal }) {
  const kind = ["hashsets", "files"].includes(names[0]) ? names[0] : "sets";
  let prefix = "";
  /** @type {string | undefined} */
  let chosen;
  /** @type {Task<Preview>} */
  let content = task();
  const pages = cursor(() => listing.refresh());
  /** @type {() => Promise<Entry[] | null>} */
  const list = () =>
    json(
      path`data/${kind}?limit=${PAGE_ROWS + 1}&prefix=${prefix}&after=${pages.after() ?? ""}`,
    ).catch((error) => {
      if (error instanceof Refused && error.status === 404) return null;
      throw error;
    });
  const listing = poll(signal, list, LIST_EVERY_MS);

  /** @param {string} id */
  function address(id) {
    if (id !== "." && id !== "..") return path`data/${kind}/${id}`;
    throw new Error(
      "A browser takes this id for a folder, and cannot ask for it.",
    );
  }

  /** @param {string} id */
  function choose(id) {
    [chosen, content] = [id, task()];
    content.run(async () => preview(await request(address(id))));
    showChosen();
  }

  /** @param {Entry[]} entries */
  const rows = (entries) =>
    table(
      "Ids",
      entries.slice(0, PAGE_ROWS),
      (it) => it.id,
      [
        ["Id", ({ id }) => h("button.link", { onclick: () => choose(id) }, id)],
        ["Expires", (it) => when(fromTicks(it.expireAtUtcTicks)), "number"],
      ],
      (it) => it.id === chosen,
    );

  /** @param {string} id */
  function detail(id) {
    const erase = async () => {
      await remove(address(id));
      chosen = undefined;
    };
    const tools = h(
      "div.buttons",
      {},
      action("Download", () => download(address(id), id, signal)),
      action("Delete", erase, {
        ask: `Delete ${id}? This cannot be undone.`,
        done: `${id} is deleted.`,
        style: "danger",
      }),
    );
    const shown = loaded(content, (it) => {
      const headers = new Map(it.headers);
      return [
        facts([
          ["Id", code(id)],
          ["Size", it.size],
          kind === "files" && ["Type", headers.get("content-type")],
          ["ETag", headers.get("etag")],
        ]),
        bodyView(it, "Content"),
      ];
    });
    return card("Value", tools, padded(shown));
  }

  const kinds = choices(
    "Kind",
    [
      ["sets", "Sets"],
      ["hashsets", "Hashsets"],
      ["files", "Files"],
    ],
    kind,
    (it) => location.assign(path`#/data/${it}`),
  );
  const finder = search("Id starts with", (text) => {
    prefix = text;
    pages.rewind();
  });
  const nothing = () =>
    prefix
      ? empty("No id starts with that", "Ids are case-sensitive.")
      : empty(
          "Nothing is stored",
          "Add to it with ",
          code(`POST /data/${kind}`),
          ".",
        );

  /** @param {Entry[]} entries */
  const browser = (entries) =>
    h(
      "div.columns.picker",
      {},
      card(
        "Ids",
        finder,
        entries.length > 0 ? rows(entries) : nothing(),
        pages.steps(entries[PAGE_ROWS] && entries[PAGE_ROWS - 1].id),
      ),
      chosen
        ? detail(chosen)
        : entries.length > 0 &&
            h("div.card.wide", {}, empty("No value is open", "Choose an id.")),
    );

  return () => [
    heading("Data", kinds),
    loaded(listing, (it) => (it ? browser(it) : locked("Data is private"))),
  ];
}
