// Tables, and the pages of a long one.

import { h } from "./dom.mjs";
import { count } from "./format.mjs";
import { redraw } from "./page.mjs";

/** @import { Child } from "./dom.mjs" */
/**
 * A heading, a row's cell, and classes: `number`, `actions`, or `wide` to leave it out on a phone.
 * @template T
 * @typedef {[heading: Child, cell: (row: T) => Child, classes?: string]} Column
 */

export const PAGE_ROWS = 50;

/**
 * @template T
 * @param {string} label
 * @param {T[]} rows
 * @param {(row: T, index: number) => string | number} key
 * @param {(Column<T> | false)[]} columns
 * @param {(row: T) => boolean} [isChosen]
 */
export function table(label, rows, key, columns, isChosen) {
  const shown = columns.filter((it) => it !== false);
  const heads = shown.map(([heading, , classes]) =>
    h(
      "th",
      { scope: "col", class: classes },
      heading || h("span.unseen", {}, "Actions"),
    ),
  );
  const lines = rows.map((row, index) =>
    h(
      "tr",
      { key: key(row, index), "aria-current": isChosen?.(row) },
      shown.map(([, cell, classes]) => h("td", { class: classes }, cell(row))),
    ),
  );
  return h(
    "div.scrolls",
    {},
    h(
      "table",
      { "aria-label": label },
      h("thead", {}, h("tr", {}, heads)),
      h("tbody", {}, lines),
    ),
  );
}

/**
 * @param {string} text
 * @param {(() => void) | false} back
 * @param {(() => void) | false} on
 */
function steps(text, back, on) {
  /** @type {(label: string, onclick: (() => void) | false) => Child} */
  const step = (label, onclick) =>
    h("button", { onclick, "aria-disabled": !onclick }, label);
  return (
    (back || on) &&
    h(
      "footer",
      {},
      h("span.dim", {}, text),
      step("Previous", back),
      step("Next", on),
    )
  );
}

/** Shows a list that is all here a page at a time, so that a frame's cost has a bound. */
export function pager(size = PAGE_ROWS) {
  let start = 0;
  /** @param {number} to */
  const go = (to) => {
    start = to;
    redraw();
  };
  return {
    rewind: () => go(0),
    /**
     * @template T
     * @param {T[]} rows
     * @param {(rows: T[]) => Child} show
     */
    show(rows, show) {
      while (start > 0 && start >= rows.length) start -= size;
      const end = Math.min(start + size, rows.length);
      return [
        show(rows.slice(start, end)),
        steps(
          `${count(start + 1)} to ${count(end)} of ${count(rows.length)}`,
          start > 0 && (() => go(start - size)),
          end < rows.length && (() => go(end)),
        ),
      ];
    },
  };
}

/**
 * The way through a list that the gateway gives a page at a time.
 * @param {() => void} onMove
 */
export function cursor(onMove) {
  /** @type {string[]} */
  let trail = [];
  /** @param {string[]} to */
  const go = (to) => {
    trail = to;
    onMove();
  };
  return {
    after: () => trail.at(-1),
    rewind: () => go([]),
    /** @param {string | null | undefined} next */
    steps: (next) =>
      steps(
        `Page ${trail.length + 1}`,
        trail.length > 0 && (() => go(trail.slice(0, -1))),
        !!next && next !== trail.at(-1) && (() => go([...trail, next])),
      ),
  };
}
