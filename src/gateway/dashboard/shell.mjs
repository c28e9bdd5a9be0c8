// What surrounds every page: navigation, the state of the connection, the theme and the token.

import { toast } from "./actions.mjs";
import { h } from "./dom.mjs";
import { plural } from "./format.mjs";
import { live } from "./live.mjs";
import { redraw } from "./page.mjs";
import { notice, state, when } from "./parts.mjs";
import { tokenButton, tokenDialog } from "./sign_in.mjs";

const SECTIONS = [
  ["", "Overview"],
  ["queues", "Queues"],
  ["jobs", "Jobs"],
  ["mcp", "MCP"],
  ["data", "Data"],
  ["cluster", "Cluster"],
];
const THEME = "slimgate.theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

/** @param {() => void} use A browser that blocks storage throws at the mere name. */
function withStorage(use) {
  try {
    use();
  } catch {}
}

export function restoreTheme() {
  withStorage(() => {
    root.dataset.theme = localStorage.getItem(THEME) ?? "";
  });
  prefersDark.addEventListener("change", redraw);
}

function themeButton() {
  const system = prefersDark.matches ? "dark" : "light";
  const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  const onclick = () => {
    const theme = other === system ? "" : other;
    root.dataset.theme = theme;
    withStorage(() => localStorage.setItem(THEME, theme));
    redraw();
  };
  const title = `Use the ${other} theme`;
  return h(
    "button.icon",
    { onclick, title, "aria-label": title },
    h(
      "svg",
      { viewBox: "0 0 16 16", "aria-hidden": "true" },
      h("circle", { cx: 8, cy: 8, r: 6.25 }),
      h("path", { d: "M8 2a6 6 0 0 1 0 12z" }),
    ),
  );
}

function connection() {
  if (live.lost) return state("bad", "Offline");
  return live.frame ? state("good", "Live") : state("rest", "Connecting");
}

function warning() {
  if (live.lost)
    return notice(
      "bad",
      h("strong", {}, "No connection to the gateway. "),
      live.lost.why && `${live.lost.why} `,
      "Trying again.",
    );
  const silent = live.frame?.SlimFaasNodes.filter(
    (it) => it.Status !== "Running",
  );
  return (
    !!silent?.length &&
    notice(
      "warn",
      h("strong", {}, `${plural(silent.length, "node")} out of reach. `),
      `The calls of ${silent.map((it) => it.Name).join(", ")} are not counted.`,
    )
  );
}

/** @param {string} section */
export const titleOf = (section) =>
  SECTIONS.find(([name]) => name === section)?.[1] ?? "Overview";

/**
 * @param {string} section
 * @param {import("./dom.mjs").View} main
 */
export function shell(section, main) {
  const links = SECTIONS.map(([name, text]) => {
    const current = text === titleOf(section) && "page";
    return h("a", { href: `#/${name}`, "aria-current": current }, text);
  });
  const skip = () => document.querySelector("main")?.focus();
  const gateway = live.frame?.Gateway;
  return [
    h("button.skip", { onclick: skip }, "Skip to the page"),
    h(
      "header.top",
      {},
      h(
        "a.brand",
        { href: "#/" },
        h("img", { src: "dashboard/icon.svg", alt: "", width: 20, height: 20 }),
        "slimgate",
      ),
      h("nav", { "aria-label": "Sections" }, links),
      h("div.buttons", {}, connection(), themeButton(), tokenButton()),
    ),
    h("div.warning", { role: "alert" }, warning()),
    main,
    gateway &&
      h(
        "footer.bottom",
        {},
        `slimgate ${gateway.Version} on ${gateway.Node}`,
        !live.isInternal && " · showing what is public",
        live.lost && [" · last heard ", when(live.frame?.TimestampMs)],
      ),
    toast(),
    tokenDialog(),
  ];
}
