// Every queue's depth and age.

import { path } from "./api.mjs";
import { h } from "./dom.mjs";
import { span } from "./format.mjs";
import { live } from "./live.mjs";
import {
  card,
  code,
  empty,
  heading,
  matches,
  none,
  search,
  state,
  summary,
  tally,
} from "./parts.mjs";
import { pager, table } from "./table.mjs";

/** @import { Queue } from "./stream.mjs" */

/** @param {Queue} it */
function queueState(it) {
  if (it.Paused) return state("warn", "Paused");
  if (it.Length === 0) return state("rest", "Empty");
  if (it.Running > 0) return state("good", "Moving");
  if (!live.functions.has(it.Name)) return state("bad", "No function");
  return state("busy", "Waiting");
}

/** @param {Queue} it A delayed call has no age until it is due. */
const age = (it) => it.OldestSeconds || (it.Ready + it.Running > 0 ? 0 : -1);

/** @param {number} seconds */
const ageText = (seconds) => (seconds < 0 ? none() : span(seconds));

/** @type {(it: Queue, query: string, text: import("./dom.mjs").Child) => import("./dom.mjs").Child} */
const link = (it, query, text) =>
  // Only internal callers may list a queue.
  live.isInternal
    ? h("a.name", { href: path`#/queues/${it.Name}` + query }, text)
    : text;

/** @param {Queue[]} rows */
const queuesTable = (rows) =>
  table("Queues", rows, (it) => it.Name, [
    ["Function", (it) => link(it, "", it.Name)],
    ["State", queueState],
    ["Depth", (it) => tally(it.Length), "number"],
    ["Ready", (it) => tally(it.Ready), "number wide"],
    ["Running", (it) => tally(it.Running), "number wide"],
    ["Not yet due", (it) => tally(it.Waiting), "number wide"],
    ["Oldest", (it) => ageText(age(it)), "number wide"],
    [
      "Dead letters",
      (it) =>
        it.Failed
          ? link(it, "?state=failed", tally(it.Failed, "bad"))
          : tally(0),
      "number",
    ],
  ]);

/** @type {import("./page.mjs").Page} */
export function queues() {
  const pages = pager();
  let sought = "";
  /** @param {Queue} it */
  const isInUse = (it) => Number(it.Length + it.Failed > 0 || it.Paused);
  const finder = search("Search queues", (text) => {
    sought = text;
    pages.rewind();
  });
  return () => {
    const all = [...live.queues.values()];
    /** @param {"Length" | "Running" | "Failed"} key */
    const total = (key) => all.reduce((sum, it) => sum + it[key], 0);
    const found = all
      .filter((it) => matches(it.Name, sought))
      .sort((a, b) => isInUse(b) - isInUse(a));
    const nothing = sought
      ? empty("No queue matches")
      : empty(
          "No queues",
          "Each function has one, for ",
          code("/async-function"),
          ".",
        );
    return [
      heading("Queues"),
      summary([
        ["Unfinished calls", tally(total("Length"))],
        ["Running", tally(total("Running"))],
        ["Oldest", ageText(Math.max(-1, ...all.map(age)))],
        ["Dead letters", tally(total("Failed"), "bad")],
      ]),
      card(
        "By function",
        all.length > 0 && finder,
        found.length > 0 ? pages.show(found, queuesTable) : nothing,
      ),
    ];
  };
}
