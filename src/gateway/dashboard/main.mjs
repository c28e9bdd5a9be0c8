// Chooses the page for the address, and draws it.

import { cluster } from "./cluster.mjs";
import { data } from "./data.mjs";
import { h, render } from "./dom.mjs";
import { func } from "./function.mjs";
import { job } from "./job.mjs";
import { jobRun } from "./job_run.mjs";
import { jobs } from "./jobs.mjs";
import { connectWhileSeen, live } from "./live.mjs";
import { mcp } from "./mcp.mjs";
import { overview } from "./overview.mjs";
import { redraw, screen } from "./page.mjs";
import { empty, heading } from "./parts.mjs";
import { queue } from "./queue.mjs";
import { queueCall } from "./queue_call.mjs";
import { queues } from "./queues.mjs";
import { restoreTheme, shell, titleOf } from "./shell.mjs";
import { locked } from "./sign_in.mjs";

/** @import { Page } from "./page.mjs" */

/** @type {(title: string, page: Page) => Page} */
const internal = (title, page) => (visit) =>
  live.isInternal
    ? page(visit)
    : () => [heading(title), locked("This page is private")];

/** @type {Page} */
const missing = () => () => [
  heading("Not found"),
  h("div.card", {}, empty("No such page", h("a", { href: "#/" }, "Overview"))),
];

/** @type {Map<string, Page[]>} Each section's pages, by the number of names after it. */
const PAGES = new Map([
  ["", [overview]],
  ["functions", [overview, func]],
  ["queues", [queues, internal("Queue", queue), queueCall]],
  ["jobs", [jobs, job, jobRun]],
  ["mcp", [mcp]],
  ["data", [data, data]],
  ["cluster", [internal("Cluster", cluster)]],
]);

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/** @param {string} key */
function open(key) {
  const [path, query] = location.hash.slice(1).split("?");
  const [section = "", ...names] = path.split("/").filter(Boolean).map(decode);
  // A link must not steer a request, with the token, to another route.
  const isSound = !names.some((it) => it === "." || it === "..");
  const page = (isSound && PAGES.get(section)?.[names.length]) || missing;
  const end = new AbortController();
  const visit = {
    names,
    query: new URLSearchParams(query),
    signal: end.signal,
  };
  const view = live.frame
    ? page(visit)
    : () => !live.lost && h("p.waiting", {}, "Connecting…");
  document.title = `${names[0] ?? titleOf(section)} · slimgate`;
  return { key, hash: location.hash, section, view, end };
}

/** @type {ReturnType<typeof open> | undefined} */
let shown;

function draw() {
  // A page starts anew when its reader may see more, or less.
  const key = `${JSON.stringify(live.frame?.Caller)} ${location.hash}`;
  const hasMoved = !!shown && shown.hash !== location.hash;
  if (shown?.key !== key) {
    shown?.end.abort();
    shown = open(key);
  }
  const props = { key, tabindex: -1, class: !!live.lost && "stale" };
  render(document.body, shell(shown.section, h("main", props, shown.view())));
  if (!hasMoved) return;
  document.querySelector("main")?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** @param {KeyboardEvent} event */
function findOnSlash(event) {
  const isTyping = document.activeElement?.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
  const search = document.querySelector("input[type=search]");
  if (!(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
}

screen.addEventListener("draw", draw);
addEventListener("hashchange", redraw);
addEventListener("keydown", findOnSlash);
restoreTheme();
connectWhileSeen();
draw();
