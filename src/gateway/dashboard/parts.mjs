// The pieces that pages are made of.

import { h } from "./dom.mjs";
import { count, dateAndTime, NONE, now, relative } from "./format.mjs";

/** @import { Child } from "./dom.mjs" */
/** @import { Task } from "./page.mjs" */
/** @typedef {"good" | "busy" | "warn" | "bad" | "rest"} Tone */

/**
 * @param {Child} title
 * @param {Child} [beside]
 * @param {Child} [actions]
 */
export const heading = (title, beside, actions) =>
  h(
    "div.heading",
    {},
    h("h1", {}, title),
    beside,
    h("div.buttons", {}, actions),
  );

/**
 * A title that leads back to the list above it.
 * @param {string} list
 * @param {string} href
 * @param {string} name
 */
export const crumbs = (list, href, name) => [
  h("a.dim", { href }, list),
  h("span.slash", {}, " / "),
  name,
];

/**
 * @param {string} title
 * @param {Child} tools
 * @param {Child[]} children
 */
export const card = (title, tools, ...children) =>
  h(
    "section.card",
    { "aria-label": title },
    h("header", {}, h("h2", {}, title), tools),
    children,
  );

/** @param {Child[]} children */
export const padded = (...children) => h("div.stack.padded", {}, children);

/**
 * The word carries the meaning, and the colour only repeats it.
 * @param {Tone} tone
 * @param {string} text
 */
export const state = (tone, text) => h("span.state", { class: tone }, text);

/** @param {string} text */
export const tag = (text) => h("span.tag", {}, text);

/** @param {number | null | undefined} status */
export const httpStatus = (status) =>
  status
    ? state(status < 400 ? "good" : status < 500 ? "warn" : "bad", `${status}`)
    : none();

export const none = () => h("span.faint", {}, NONE);

/**
 * A count that recedes while it is zero.
 * @param {number} value
 * @param {Tone} [tone]
 */
export const tally = (value, tone) =>
  h("span", { class: value ? tone : "faint" }, count(value));

/** @param {string | number | null | undefined} time RFC 3339, or Unix milliseconds. */
export function when(time) {
  if (!time) return none();
  const at = new Date(time).getTime();
  // An expiry can lie beyond the last date that JavaScript has.
  if (Number.isNaN(at)) return "never";
  const text = relative((at - now()) / 1000);
  return h("time", { title: dateAndTime(at) }, text);
}

/**
 * @param {Tone} tone
 * @param {Child[]} children
 */
export const notice = (tone, ...children) =>
  h("p.notice", { class: tone }, children);

/**
 * @param {string} title
 * @param {Child[]} hint
 */
export const empty = (title, ...hint) =>
  h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {([name: string, value: Child] | false)[]} pairs Those with no value are left out. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    {},
    pairs.map(
      (it) =>
        it &&
        (it[1] || it[1] === 0) && [h("dt", {}, it[0]), h("dd", {}, it[1])],
    ),
  );

/** @param {([name: string, value: Child, detail?: Child] | false)[]} figures */
export const summary = (figures) =>
  h(
    "dl.summary",
    {},
    figures.map(
      (it) =>
        it &&
        h(
          "div",
          {},
          h("dt", {}, it[0]),
          h("dd", {}, it[1]),
          it[2] && h("dd.detail", {}, it[2]),
        ),
    ),
  );

/**
 * One choice among a few.
 * @template {string} T
 * @param {string} label
 * @param {[value: T, text: string, count?: number][]} options
 * @param {T} chosen
 * @param {(value: T) => void} choose
 */
export const choices = (label, options, chosen, choose) =>
  h(
    "div.choices",
    { role: "group", "aria-label": label },
    options.map(([value, text, number]) =>
      h(
        "button",
        { "aria-pressed": `${value === chosen}`, onclick: () => choose(value) },
        text,
        number !== undefined && h("span.dim", {}, ` ${count(number)}`),
      ),
    ),
  );

/**
 * @param {string} label
 * @param {(text: string) => void} onChange
 */
export const search = (label, onChange) =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    spellcheck: "false",
    oninput: (event) => onChange(event.target.value.trim()),
  });

/**
 * @param {string} text
 * @param {string} sought
 */
export const matches = (text, sought) =>
  text.toLowerCase().includes(sought.toLowerCase());

/**
 * What has been loaded, under the reason if the last try failed.
 * @template T
 * @param {Task<T>} loading
 * @param {(value: T) => Child} show
 */
export const loaded = ({ value, error }, show) => [
  error && notice("bad", error),
  value === undefined ? !error && h("p.waiting", {}, "Loading…") : show(value),
];
