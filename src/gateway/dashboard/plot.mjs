// Plots of a figure over time.

import { h } from "./dom.mjs";
import { NONE, span } from "./format.mjs";
import { redraw } from "./page.mjs";

/**
 * Values at even steps, the newest last. `null` is a gap.
 * @typedef {{values: (number | null)[], tone: string, name?: string}} Line
 */

const HEIGHT = 100;

/** How many steps before now the pointer is, so that all plots show the same moment. */
let pointedAt = 0;

/** @param {Line[]} lines */
const peak = (lines) =>
  Math.max(0, ...lines.flatMap((it) => it.values.map((value) => value ?? 0)));

/**
 * @param {Line} line
 * @param {number} steps
 * @param {number} top
 */
function shapes({ values, tone }, steps, top) {
  const isFlat = values.every((value) => !value);
  let [stroke, fill, run] = ["", "", ""];
  const shown = values.slice(-steps);
  shown.forEach((value, index) => {
    if (value === null) return;
    const x = steps - shown.length + index;
    const y = (HEIGHT * (1 - value / top)).toFixed(1);
    // A run reaches the edges of its first and last steps, so a lone value shows too.
    if (!run) fill += `M${x} ${HEIGHT}L`;
    run += run ? `L${x + 0.5} ${y}` : `${x} ${y}`;
    if (typeof shown[index + 1] === "number") return;
    stroke += `M${run}H${x + 1}`;
    fill += `${run}H${x + 1}V${HEIGHT}Z`;
    run = "";
  });
  return h(
    "g",
    { class: isFlat ? "rest" : tone },
    h("path.area", { d: fill }),
    h("path.line", { d: stroke }),
  );
}

/** @param {number} steps */
const frame = (steps) => ({
  viewBox: `0 0 ${steps} ${HEIGHT}`,
  preserveAspectRatio: "none",
  "aria-hidden": "true",
});

/**
 * A plot the size of a word. A figure that stays at zero leaves only its baseline.
 * @param {Line} line
 * @param {number} steps
 */
export function spark({ values, tone }, steps) {
  const line = { values: values.slice(-steps), tone };
  const top = peak([line]);
  return h("svg.spark", frame(steps), top > 0 && shapes(line, steps, top));
}

/**
 * The next round number, which an axis can end at.
 * @param {number} value
 */
function roundUp(value) {
  if (value <= 0) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return (
    power * ([1, 2, 3, 4, 5, 6, 8].find((it) => it * power >= value) ?? 10)
  );
}

/**
 * @param {object} options
 * @param {string} options.title
 * @param {Line[]} options.lines
 * @param {number} options.steps
 * @param {number} options.stepSeconds
 * @param {(value: number) => string} options.format
 * @param {number} [options.threshold]
 * @param {boolean} [options.isSparse] Whether its latest value stands until there is another.
 */
export function plot({
  title,
  lines,
  steps,
  stepSeconds,
  format,
  threshold,
  isSparse,
}) {
  const top = roundUp(Math.max(peak(lines), threshold ?? 0));
  /** @param {number} back */
  const point = (back) => {
    pointedAt = Math.min(Math.max(back, 0), steps - 1);
    redraw();
  };
  /** @param {PointerEvent & {currentTarget: Element}} event */
  const onpointermove = ({ currentTarget, clientX }) => {
    const { right, width } = currentTarget.getBoundingClientRect();
    point(Math.floor(((right - clientX) / width) * steps));
  };
  const readings = lines.map(({ values, tone, name }) => {
    const value =
      isSparse && pointedAt === 0
        ? values.findLast((it) => it !== null)
        : values.at(-1 - pointedAt);
    return h(
      "span.reading",
      {},
      h("b", {}, typeof value === "number" ? format(value) : NONE),
      name && h("span.key", { class: tone }, name),
    );
  });
  const level = HEIGHT * (1 - (threshold ?? 0) / top);
  return h(
    "figure.plot",
    {},
    h("figcaption", {}, h("span.dim", {}, title), h("div", {}, readings)),
    h("div.axis.top", {}, format(top)),
    h(
      "svg",
      { ...frame(steps), onpointermove, onpointerleave: () => point(0) },
      lines.map((it) => shapes(it, steps, top)).reverse(),
      threshold !== undefined &&
        h("path.threshold", { d: `M0 ${level}H${steps}` }),
      pointedAt > 0 &&
        h("path.pointer", { d: `M${steps - pointedAt - 0.5} 0V${HEIGHT}` }),
    ),
    h(
      "div.axis",
      {},
      h("span", {}, `${span(steps * stepSeconds)} ago`),
      h(
        "span",
        {},
        pointedAt > 0 ? `at ${span(pointedAt * stepSeconds)} ago` : "now",
      ),
    ),
  );
}

/**
 * A bar of shares.
 * @param {[value: number, tone: string][]} shares
 * @param {number} whole
 */
export function bar(shares, whole) {
  let end = 0;
  const parts = shares.map(([value, tone]) => {
    // The least use should still show.
    const width = value > 0 ? Math.max(0.4, (100 * value) / whole) : 0;
    end += width;
    return h("rect", { x: end - width, width, height: HEIGHT, class: tone });
  });
  return h("svg.bar", frame(100), parts);
}
