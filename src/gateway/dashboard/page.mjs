// What a page is given: redrawing, and requests that end when the reader leaves it.

import { reason } from "./api.mjs";

/** @import { Child } from "./dom.mjs" */
/** @typedef {{names: string[], query: URLSearchParams, signal: AbortSignal}} Visit */
/** @typedef {(visit: Visit) => () => Child} Page */
/**
 * @template T
 * @typedef {{value?: T, error?: string, isBusy: boolean, run: (work: () => Promise<T>) => Promise<void>}} Task
 */

/** Sends `draw` before the next paint, and `change` when what the gateway holds was changed. */
export const screen = new EventTarget();

let isDue = false;

export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    screen.dispatchEvent(new Event("draw"));
  });
}

/** Draws what was chosen from a list, and brings it into view where it is not beside the list. */
export function showChosen() {
  redraw();
  requestAnimationFrame(() => {
    const chosen = document.querySelector(".picker > :nth-child(2)");
    chosen?.scrollIntoView({ block: "nearest" });
  });
}

/**
 * The outcome of the work that was started last.
 * @template T
 * @returns {Task<T>}
 */
export function task() {
  let latest = 0;
  /** @type {Task<T>} */
  const self = {
    isBusy: false,
    async run(work) {
      const turn = ++latest;
      self.isBusy = true;
      redraw();
      const outcome = await work().then(
        (value) => ({ value, error: undefined }),
        (error) => ({ error: reason(error) }),
      );
      if (turn === latest) Object.assign(self, outcome, { isBusy: false });
      redraw();
    },
  };
  return self;
}

/**
 * Loads now, after each change, and at an interval while the page can be seen.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 */
export function poll(signal, load, milliseconds = 1000) {
  /** @type {Task<T>} */
  const loading = task();
  const refresh = () => loading.run(load);
  const timer = setInterval(() => {
    if (!document.hidden && !loading.isBusy) refresh();
  }, milliseconds);
  signal.addEventListener("abort", () => clearInterval(timer));
  screen.addEventListener("change", refresh, { signal });
  refresh();
  return Object.assign(loading, { refresh });
}

/**
 * Resolves after a time, or as soon as `signal` ends.
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 */
export function pause(milliseconds, signal) {
  const end = AbortSignal.any([signal, AbortSignal.timeout(milliseconds)]);
  return new Promise((resolve) => {
    if (end.aborted) resolve(undefined);
    else end.addEventListener("abort", resolve);
  });
}
