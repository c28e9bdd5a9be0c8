// Every function at a glance.

import { path } from "./api.mjs";
import { h } from "./dom.mjs";
import { amount, duration, plural } from "./format.mjs";
import { digest, RECENT, series } from "./history.mjs";
import { live } from "./live.mjs";
import { trafficMap } from "./map.mjs";
import {
  card,
  choices,
  code,
  empty,
  heading,
  matches,
  none,
  notice,
  search,
  tag,
  tally,
} from "./parts.mjs";
import { spark } from "./plot.mjs";
import { pager, table } from "./table.mjs";
import { functionState, vitals } from "./vitals.mjs";

/** @import { Child } from "./dom.mjs" */
/** @import { Figures } from "./history.mjs" */
/** @import { Func } from "./stream.mjs" */
/** @typedef {ReturnType<typeof digest> & {it: Func, replicas: number}} Row */
/** @typedef {"name" | "rate" | "errors" | "p99" | "replicas"} Order */

/** @type {Record<string, (it: Func) => boolean>} */
const FILTERS = {
  All: () => true,
  Awake: (it) => it.State !== "Asleep" && it.State !== "Failing",
  Asleep: (it) => it.State === "Asleep",
  Faulty: (it) => it.State === "Failing" || !!it.Error || !!it.Failure,
};

/** @param {Row} row */
const nameCell = ({ it }) => [
  h("a.name", { href: path`#/functions/${it.Name}` }, it.Name),
  it.Visibility === "Private" && tag("private"),
  it.Error && h("span.tag.bad", { title: it.Error }, "bad annotation"),
];

/**
 * @param {Func} it
 * @param {Child} text
 * @param {keyof Figures} figure
 * @param {string} tone
 */
const trend = (it, text, figure, tone) =>
  h(
    "div.trend",
    {},
    h("span", {}, text),
    spark({ values: series(it.Name, figure, RECENT), tone }, RECENT),
  );

/** @param {Func} it */
const size = ({ NumberReady, NumberRequested }) =>
  NumberReady === NumberRequested
    ? tally(NumberReady)
    : `${NumberReady}/${NumberRequested}`;

function deadLetters() {
  const queues = [...live.queues.values()].filter((it) => it.Failed > 0);
  const total = queues.reduce((sum, it) => sum + it.Failed, 0);
  return (
    total > 0 &&
    h("a.state.bad", { href: "#/queues" }, plural(total, "dead letter"))
  );
}

/** @type {import("./page.mjs").Page} */
export function overview() {
  const pages = pager();
  let [sought, filter] = ["", "All"];
  /** @type {Order} */
  let order = "name";

  /** @type {(text: string, by: Order, title?: string) => Child} */
  const sorter = (text, by, title) => {
    const onclick = () => {
      order = by;
      pages.rewind();
    };
    const props = { onclick, title, "aria-pressed": `${order === by}` };
    return h("button.sorter", props, text);
  };

  /** @param {Row[]} rows */
  const rowsTable = (rows) =>
    table("Functions", rows, ({ it }) => it.Name, [
      [sorter("Function", "name"), nameCell],
      ["State", ({ it }) => functionState(it), "narrow"],
      [
        sorter("Calls/s", "rate"),
        ({ it, rate }) =>
          trend(
            it,
            rate ? amount(Number(rate.toFixed(1))) : tally(0),
            "count",
            "busy",
          ),
        "narrow",
      ],
      [
        sorter("Errors", "errors", "Within the small plot's time"),
        ({ it, errors }) => trend(it, tally(errors, "bad"), "errors", "bad"),
        "narrow wide",
      ],
      [
        sorter("Latency", "p99", "The latest 99th percentile"),
        ({ it, p99 }) =>
          trend(it, p99 === null ? none() : duration(p99), "p99", "other"),
        "narrow wide",
      ],
      [
        sorter("Replicas", "replicas", "Ready, and asked for if that differs"),
        ({ it }) => trend(it, size(it), "replicas", "good"),
        "narrow wide",
      ],
    ]);

  /** @param {Func[]} functions */
  function list(functions) {
    if (live.functions.size === 0)
      return empty(
        live.isInternal ? "No functions" : "No public functions",
        live.isInternal
          ? ["Annotate one with ", code("SlimFaas/Function: true"), "."]
          : "Enter the admin token to see the private ones.",
      );
    if (functions.length === 0) return empty("No function matches");
    const by = order;
    const rows = functions.map((it) => ({
      it,
      replicas: it.NumberReady,
      ...digest(it.Name),
    }));
    if (by !== "name") rows.sort((a, b) => (b[by] ?? -1) - (a[by] ?? -1));
    return pages.show(rows, rowsTable);
  }

  return () => {
    const all = [...live.functions.values()];
    const found = all.filter((it) => matches(it.Name, sought));
    const shown = found.filter(FILTERS[filter]);
    const tools = [
      choices(
        "State",
        Object.entries(FILTERS).map(([name, test]) => [
          name,
          name,
          found.filter(test).length,
        ]),
        filter,
        (chosen) => {
          filter = chosen;
          pages.rewind();
        },
      ),
      search("Search functions", (text) => {
        sought = text;
        pages.rewind();
      }),
    ];
    return [
      heading("Overview", deadLetters()),
      live.frame?.FrontMessage && notice("rest", live.frame.FrontMessage),
      vitals(),
      h(
        "div.columns.overview",
        {},
        card("Functions", all.length > 0 && tools, list(shown)),
        all.length > 0 && trafficMap(shown),
      ),
    ];
  };
}
