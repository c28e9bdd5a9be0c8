// A function's state and link, and the four plots of one function or of all.

import { path } from "./api.mjs";
import { h } from "./dom.mjs";
import { amount, duration } from "./format.mjs";
import { plotSteps, series, stepSeconds } from "./history.mjs";
import { live } from "./live.mjs";
import { state } from "./parts.mjs";
import { plot } from "./plot.mjs";

/** @import { Func } from "./stream.mjs" */

/** @type {Record<Func["State"], import("./parts.mjs").Tone>} */
export const TONES = {
  Running: "good",
  Starting: "busy",
  Stopping: "warn",
  Asleep: "rest",
  Failing: "bad",
};

/** @param {Func} it */
export const functionState = (it) => state(TONES[it.State], it.State);

/** @param {string[] | null} names Those that are no function, such as processes, stay plain. */
export const functionLinks = (names) =>
  !!names?.length &&
  names.map((name, index) => [
    index > 0 && ", ",
    live.functions.has(name)
      ? h("a", { href: path`#/functions/${name}` }, name)
      : name,
  ]);

/** @param {string} [name] */
export function vitals(name) {
  const steps = plotSteps();
  /** @param {number} value Frames are not exactly a second apart, so more digits are noise. */
  const format = (value) => amount(Number(value.toFixed(1)));
  const axis = { steps, stepSeconds: stepSeconds(), format };
  /** @type {(figure: keyof import("./history.mjs").Figures, tone: string, key?: string) => import("./plot.mjs").Line} */
  const line = (figure, tone, key) => ({
    values: series(name, figure, steps),
    tone,
    name: key,
  });
  return h(
    "section.card.plots",
    { "aria-label": "Plots" },
    plot({ ...axis, title: "Calls a second", lines: [line("count", "busy")] }),
    plot({ ...axis, title: "Errors a second", lines: [line("errors", "bad")] }),
    plot({
      ...axis,
      title: name ? "Latency" : "Slowest p99",
      lines: name
        ? [line("p50", "busy", "p50"), line("p99", "other", "p99")]
        : [line("p99", "other")],
      format: duration,
      isSparse: true,
    }),
    plot({
      ...axis,
      title: "Ready replicas",
      lines: [line("replicas", "good")],
    }),
  );
}
