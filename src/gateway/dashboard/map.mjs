// The picture of dependencies and live traffic.

import { path } from "./api.mjs";
import { h } from "./dom.mjs";
import { amount, count } from "./format.mjs";
import { flows } from "./history.mjs";
import { layOut } from "./layout.mjs";
import { live } from "./live.mjs";
import { card, empty } from "./parts.mjs";
import { TONES } from "./vitals.mjs";

/** @import { Stop } from "./layout.mjs" */
/** @import { Func } from "./stream.mjs" */
/** @typedef {{from: string, to: string, rate?: number, isDependency?: boolean}} Link */

/** @typedef {{left: number, right: number}[]} Edges */

/** No function can have this name. */
const CALLERS = "(callers)";
const MOST_BOXES = 16;
const [BOX_HEIGHT, GAP, CHARACTER_WIDTH, RATE_WIDTH] = [28, 40, 6.8, 38];
/** Up to this it shrinks to fit its card, and can still be read. */
const SMALL_WIDTH = 620;
const NAME_CHARACTERS = 17;

/** @param {string} name */
function labelOf(name) {
  const label = name === CALLERS ? "Callers" : name.replace(/^processes:/, "");
  return label.length > NAME_CHARACTERS
    ? `${label.slice(0, 8)}…${label.slice(9 - NAME_CHARACTERS)}`
    : label;
}

/**
 * The edges of each column, which is as wide as its longest name.
 * @param {Stop[]} boxes
 * @param {number} columns
 * @param {Map<string, number>} rates
 * @returns {Edges}
 */
function edgesOf(boxes, columns, rates) {
  let right = -GAP;
  return Array.from({ length: columns }, (_, column) => {
    const here = boxes.filter((it) => it.column === column);
    if (here.length === 0) return { left: 0, right };
    const widths = here.map(
      ({ name = "" }) =>
        CHARACTER_WIDTH * labelOf(name).length +
        (rates.has(name) ? RATE_WIDTH : 0),
    );
    const left = right + GAP;
    right = left + (column ? 28 : 14) + Math.round(Math.max(...widths));
    return { left, right };
  });
}

function allLinks() {
  /** @type {Map<string, Link>} */
  const links = new Map();
  for (const { Name: from, DependsOn } of live.functions.values())
    for (const to of DependsOn)
      links.set(`${from} ${to}`, { from, to, isDependency: true });
  for (const { from: source, to, rate } of flows()) {
    const from = source === "external" ? CALLERS : source;
    const key = `${from} ${to}`;
    links.set(key, { ...links.get(key), from, to, rate });
  }
  return [...links.values()].filter((it) => it.from !== it.to);
}

/**
 * The busiest links that touch these functions, as many as fit.
 * @param {Func[]} functions
 */
function select(functions) {
  const wanted = new Set(functions.map((it) => it.Name));
  const near = allLinks().filter(
    (it) => wanted.has(it.from) || wanted.has(it.to),
  );
  // By order of magnitude, so that the choice does not change with each frame.
  /** @param {Link} link */
  const weight = ({ rate }) =>
    rate === undefined ? -1 : Math.round(Math.log10(1 + rate));
  /** @type {(a: Link, b: Link) => number} */
  const byName = (a, b) => (`${a.from} ${a.to}` < `${b.from} ${b.to}` ? -1 : 1);
  near.sort((a, b) => weight(b) - weight(a) || byName(a, b));
  const names = new Set([CALLERS]);
  const links = near.filter(({ from, to }) => {
    const added = Number(!names.has(from)) + Number(!names.has(to));
    return names.size + added <= MOST_BOXES && names.add(from).add(to);
  });
  if (!links.some((it) => it.from === CALLERS)) names.delete(CALLERS);
  return {
    names: [...names].sort(),
    links: links.sort(byName),
    hidden: near.length - links.length,
  };
}

/**
 * @param {{link: Link, way: Stop[], isBackwards: boolean}} route
 * @param {Edges} edges
 */
function line(
  { link: { from, to, rate, isDependency }, way, isBackwards },
  edges,
) {
  const [first, last] = [way[0], way[way.length - 1]];
  let d = `M${edges[first.column].right} ${first.y}`;
  way.slice(1).forEach((stop, index) => {
    const x = edges[stop.column].left;
    const bend = x - GAP / 2;
    d += `C${bend} ${way[index].y} ${bend} ${stop.y} ${x - 5} ${stop.y}`;
    if (stop !== last) d += `H${edges[stop.column].right}`;
  });
  const tip = isBackwards
    ? `M${edges[first.column].right} ${first.y}l6 -3.5v7z`
    : `M${edges[last.column].left} ${last.y}l-6 -3.5v7z`;
  const caller = from === CALLERS ? "Callers call" : `${from} calls`;
  const title = [
    rate !== undefined && `${caller} ${to}, ${amount(rate)} a second`,
    isDependency && `${from} depends on ${to}`,
  ];
  return h(
    "g.link",
    {
      key: `${from} ${to}`,
      class: rate === undefined ? "needs" : rate > 0 ? "flows" : "quiet",
    },
    h("title", {}, title.filter(Boolean).join("\n")),
    h("path.wire", { d, "stroke-width": 1.25 + Math.log10(1 + (rate ?? 0)) }),
    h("path.tip", { d: tip }),
  );
}

/**
 * @param {Stop} stop
 * @param {Edges} edges
 * @param {number} [rate]
 */
function box({ name = "", column, y }, edges, rate) {
  const width = edges[column].right - edges[column].left;
  const it = live.functions.get(name);
  return h(
    it ? "a.box" : "g.box.plain",
    {
      key: name,
      href: it && path`#/functions/${name}`,
      transform: `translate(${edges[column].left} ${y})`,
    },
    h("title", {}, it ? `${name}: ${it.State}` : name),
    h("rect", {
      y: -BOX_HEIGHT / 2,
      width,
      height: BOX_HEIGHT,
      rx: 6,
    }),
    it && h("circle", { cx: 11, r: 3.5, class: TONES[it.State] }),
    h("text", { x: it ? 20 : 10, y: 4 }, labelOf(name)),
    !!rate &&
      h(
        "text.rate",
        { x: width - 8, y: 4 },
        `${amount(Number(rate.toPrecision(2)))}/s`,
      ),
  );
}

/** @param {Func[]} functions */
export function trafficMap(functions) {
  const { names, links, hidden } = select(functions);
  if (links.length === 0)
    return card(
      "Traffic",
      null,
      empty("All quiet", "Calls and dependencies are drawn here."),
    );
  const { boxes, routes, columns, height } = layOut(names, links, (name) =>
    Number(name !== CALLERS),
  );
  /** @type {Map<string, number>} The calls a second that reach each box. */
  const rates = new Map();
  for (const { to, rate } of links)
    if (rate !== undefined) rates.set(to, rate + (rates.get(to) ?? 0));
  const edges = edgesOf(boxes, columns, rates);
  const width = edges[columns - 1].right + 2;
  return card(
    "Traffic",
    h(
      "div.legend",
      {},
      h("span.key.flows", {}, "calls"),
      h("span.key.needs", {}, "depends on"),
    ),
    h(
      "div.scrolls.padded",
      {},
      h(
        "svg.map",
        {
          viewBox: `-1 0 ${width} ${height}`,
          width,
          class: width <= SMALL_WIDTH && "small",
        },
        routes.map((it) => line(it, edges)),
        boxes.map((it) => box(it, edges, rates.get(it.name ?? ""))),
      ),
    ),
    hidden > 0 &&
      h("footer.dim", {}, `${count(hidden)} more links. Search to see them.`),
  );
}
