// The tools of the combined MCP endpoint, and what it had to leave out.

import { hasToken, Refused } from "./api.mjs";
import { h } from "./dom.mjs";
import { plural } from "./format.mjs";
import { rpc, toolTrial } from "./mcp_tool.mjs";
import { showChosen, task } from "./page.mjs";
import {
  card,
  code,
  empty,
  heading,
  loaded,
  matches,
  search,
} from "./parts.mjs";
import { locked } from "./sign_in.mjs";
import { pager, table } from "./table.mjs";
import { functionLinks } from "./vitals.mjs";

/** @import { Tool } from "./mcp_tool.mjs" */
/** @typedef {{function: string, message: string}} Diagnostic */
/** @typedef {{tools: Tool[], _meta?: {"slimgate/diagnostics"?: Diagnostic[]}}} Listing */

/** @param {Diagnostic[]} diagnostics */
const diagnosticsTable = (diagnostics) =>
  table("Diagnostics", diagnostics, (_, index) => index, [
    ["Left out", (it) => functionLinks([it.function]), "narrow"],
    ["Why", (it) => it.message, "prose"],
  ]);

/** @param {unknown} error `/mcp` takes a page's request only from a listed origin, or with the token. */
function unlessLocked(error) {
  if (
    error instanceof Refused &&
    [401, 403].includes(error.status) &&
    !hasToken()
  )
    return null;
  throw error;
}

/** @type {import("./page.mjs").Page} */
export function mcp({ signal }) {
  /** @type {import("./page.mjs").Task<Listing | null>} */
  const listing = task();
  // Not polled: a list can wake a function whose tools are not yet known.
  const list = () =>
    listing.run(() => rpc("tools/list", "{}", signal).catch(unlessLocked));
  const [pages, diagnosticPages] = [pager(), pager(10)];
  let sought = "";
  /** @type {{name: string, view: () => import("./dom.mjs").Child} | undefined} */
  let chosen;

  /** @param {Tool} tool */
  function toolCell(tool) {
    const onclick = () => {
      chosen = { name: tool.name, view: toolTrial(tool, signal) };
      showChosen();
    };
    return [
      h("button.link", { onclick }, tool.name),
      h("div.dim.clipped", {}, tool.description),
    ];
  }

  /** @param {Tool[]} tools */
  function picker(tools) {
    const found = tools.filter((it) =>
      matches(`${it.name} ${it.description ?? ""}`, sought),
    );
    const finder = search("Search tools", (text) => {
      sought = text;
      pages.rewind();
    });
    const rows = pages.show(found, (shown) =>
      table(
        "Tools",
        shown,
        (it) => it.name,
        [["Tool", toolCell, "prose"]],
        (it) => it.name === chosen?.name,
      ),
    );
    return h(
      "div.columns.picker",
      {},
      card("Tools", finder, found.length > 0 ? rows : empty("No tool matches")),
      chosen?.view() ??
        h(
          "div.card.wide",
          {},
          empty("No tool is open", "Choose one to try it."),
        ),
    );
  }

  /** @param {Listing} listing */
  function show({ tools, _meta }) {
    const diagnostics = _meta?.["slimgate/diagnostics"] ?? [];
    const hint = [
      ["Annotate a function with ", code("SlimGate/OpenApi")],
      [" or ", code("SlimGate/Mcp"), "."],
    ];
    return [
      diagnostics.length > 0 &&
        card(
          "Diagnostics",
          null,
          diagnosticPages.show(diagnostics, diagnosticsTable),
        ),
      tools.length > 0
        ? picker(tools)
        : h("div.card", {}, empty("No tools", hint)),
    ];
  }

  list();
  return () => [
    heading(
      "MCP",
      listing.value &&
        h(
          "span.dim",
          {},
          `${plural(listing.value.tools.length, "tool")} at `,
          code(new URL("mcp", location.href).href),
        ),
      h("button", { onclick: list, "aria-disabled": listing.isBusy }, "Reload"),
    ),
    loaded(listing, (it) =>
      it ? show(it) : locked("This page needs the token to use MCP"),
    ),
  ];
}
