// Logs: the box that shows one, and following one as it grows.

import { pieces, reason, request } from "./api.mjs";
import { h } from "./dom.mjs";
import { redraw } from "./page.mjs";
import { notice } from "./parts.mjs";

const KEPT_CHARACTERS = 100_000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's colours start with ESC
const COLOURS = /\u001b\[[0-9;?]*[A-Za-z]/g;

/**
 * The style sheet keeps its end in view, until the reader scrolls away.
 * @param {string} label
 * @param {string} text
 */
export const logBox = (label, text) =>
  h(
    "div.log",
    { tabindex: 0, role: "region", "aria-label": label },
    text
      ? h("pre", {}, text.slice(-KEPT_CHARACTERS).replace(COLOURS, ""))
      : h("pre.dim", {}, "No output."),
  );

/**
 * @param {string} target
 * @param {AbortSignal} signal
 */
export function followLog(target, signal) {
  let [text, error] = ["", ""];
  let reading = new AbortController();

  async function read() {
    reading.abort();
    reading = new AbortController();
    const end = AbortSignal.any([signal, reading.signal]);
    try {
      const answer = await request(target, { signal: end });
      let received = "";
      error = "";
      for await (const piece of pieces(answer)) {
        received = (received + piece).slice(-KEPT_CHARACTERS);
        text = received;
        redraw();
      }
    } catch (failure) {
      if (!end.aborted) error = reason(failure);
    }
    redraw();
  }

  return {
    /** Reads it from its start. */
    read,
    view: () => [
      error && notice("rest", error),
      (text || !error) && logBox("Log", text),
    ],
  };
}
