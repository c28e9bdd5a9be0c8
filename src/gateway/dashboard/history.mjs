// The last minutes of the stream, for plots. The gateway keeps none, so they begin with the page.

/** @import { Calls, Frame, Func, Traffic } from "./stream.mjs" */
/** @typedef {{count: number, errors: number, p50: number | null, p99: number | null, replicas: number}} Figures */
/** @typedef {{seconds: number, calls: Map<string, Calls>, replicas: Map<string, number>, all: Figures, traffic: Traffic[]}} Moment */

/** Frames that are kept, and that a large plot can show. */
export const KEPT = 300;
/** Frames in a small plot. */
export const RECENT = 60;
/** A rate is the mean of so many frames, so that its digits hold still. */
const SMOOTHED = 5;

/** @type {(Moment | null)[]} One for each frame, and `null` for each that was missed. */
let moments = [];
let [lastAt, stepMs] = [0, 1000];

export function forget() {
  moments = [];
}

/** The time that one frame stands for. */
export const stepSeconds = () => stepMs / 1000;

/** How many frames a large plot shows: few at first, so that a new page is not all blank. */
export const plotSteps = () =>
  [RECENT, 2 * RECENT].find((it) => moments.length <= it) ?? KEPT;

/**
 * @param {Frame} frame
 * @param {Map<string, Func>} functions
 */
export function record(frame, functions) {
  const { Calls, Traffic, TimestampMs, IntervalMs } = frame;
  if (IntervalMs > 0) stepMs = Math.max(50, Number(IntervalMs.toPrecision(1)));
  const missed = Math.round((TimestampMs - lastAt) / stepMs) - 1;
  if (moments.length > 0 && missed > 1)
    moments.push(...Array(Math.min(missed, KEPT)).fill(null));
  lastAt = TimestampMs;

  /** @type {Moment["replicas"]} */
  const replicas = new Map();
  /** @type {Figures} */
  const all = { count: 0, errors: 0, p50: null, p99: null, replicas: 0 };
  for (const { Name, NumberReady } of functions.values()) {
    if (NumberReady > 0) replicas.set(Name, NumberReady);
    all.replicas += NumberReady;
  }
  for (const { Count, Errors, P99Ms } of Calls) {
    all.count += Count;
    all.errors += Errors;
    if (P99Ms !== null) all.p99 = Math.max(all.p99 ?? 0, P99Ms);
  }
  const calls = new Map(Calls.map((it) => [it.Name, it]));
  const seconds = (IntervalMs || stepMs) / 1000;
  moments.push({ seconds, calls, replicas, all, traffic: Traffic });
  moments = moments.slice(-KEPT);
}

/**
 * @param {Moment} moment
 * @param {string | undefined} name
 * @returns {Figures}
 */
function figures(moment, name) {
  if (name === undefined) return moment.all;
  const calls = moment.calls.get(name);
  return {
    count: calls?.Count ?? 0,
    errors: calls?.Errors ?? 0,
    p50: calls?.P50Ms ?? null,
    p99: calls?.P99Ms ?? null,
    replicas: moment.replicas.get(name) ?? 0,
  };
}

/**
 * A figure in each of the last frames. Counts are given for each second.
 * @param {string | undefined} name A function, or none for all together.
 * @param {keyof Figures} figure
 * @param {number} steps
 */
export function series(name, figure, steps) {
  const isRate = figure === "count" || figure === "errors";
  return moments.slice(-steps).map((moment) => {
    const value = moment && figures(moment, name)[figure];
    return moment && value && isRate ? value / moment.seconds : value;
  });
}

/**
 * Calls a second just now, errors in the recent frames, and the latest latency among those.
 * @param {string} name
 */
export function digest(name) {
  let [count, seconds, errors] = [0, 0, 0];
  /** @type {number | null} */
  let p99 = null;
  for (let back = Math.min(RECENT, moments.length); back > 0; back--) {
    const moment = moments[moments.length - back];
    const calls = moment?.calls.get(name);
    errors += calls?.Errors ?? 0;
    p99 = calls?.P99Ms ?? p99;
    if (back > SMOOTHED) continue;
    count += calls?.Count ?? 0;
    seconds += moment?.seconds ?? 0;
  }
  return { rate: count && count / seconds, errors, p99 };
}

/** Who has called whom lately, with the calls a second just now. */
export function flows() {
  /** @type {Map<string, {from: string, to: string, rate: number}>} */
  const found = new Map();
  const recent = moments.slice(-RECENT / 2);
  const seconds = recent
    .slice(-SMOOTHED)
    .reduce((sum, it) => sum + (it?.seconds ?? 0), 0);
  recent.forEach((moment, index) => {
    for (const { Source: from, Target: to, Count } of moment?.traffic ?? []) {
      const key = `${from} ${to}`;
      const flow = found.get(key) ?? { from, to, rate: 0 };
      if (index >= recent.length - SMOOTHED) flow.rate += Count / seconds;
      found.set(key, flow);
    }
  });
  return [...found.values()];
}
