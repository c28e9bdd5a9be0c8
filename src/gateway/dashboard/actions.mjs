// Buttons that change something, the question before a loss, and the note of how it went.

import { reason } from "./api.mjs";
import { h } from "./dom.mjs";
import { redraw, screen } from "./page.mjs";

/** @import { Child, Props } from "./dom.mjs" */

const NOTE_MS = 6000;

/** @type {{text: string, isError: boolean} | undefined} */
let note;
let noteTimer = 0;
/** The buttons whose work is under way. */
const busy = new WeakSet();

/**
 * @param {string} text
 * @param {boolean} isError
 */
function tell(text, isError) {
  note = { text, isError };
  clearTimeout(noteTimer);
  noteTimer = window.setTimeout(
    () => {
      note = undefined;
      redraw();
    },
    isError ? 3 * NOTE_MS : NOTE_MS,
  );
  redraw();
}

export const toast = () =>
  h(
    "div.toasts",
    { role: "status" },
    note && h("p.toast", { class: note.isError && "bad" }, note.text),
  );

/**
 * Makes a change, says how it went, and has the page load again.
 * @param {() => Promise<unknown>} work
 * @param {string} [done]
 */
export async function attempt(work, done) {
  try {
    await work();
    if (done) tell(done, false);
  } catch (error) {
    tell(reason(error), true);
  }
  screen.dispatchEvent(new Event("change"));
}

/**
 * @param {string} label
 * @param {() => Promise<unknown>} work
 * @param {{done?: string, ask?: string, name?: string, style?: string}} [options] What to say
 *   afterwards, what to ask first, and a fuller name for a screen reader.
 */
export function action(label, work, { done, ask, name, style } = {}) {
  /** @param {{currentTarget: HTMLButtonElement}} event */
  const onclick = async ({ currentTarget: button }) => {
    if (busy.has(button) || (ask && !confirm(ask))) return;
    busy.add(button);
    // `disabled` would take the keyboard's focus away.
    button.ariaDisabled = "true";
    await attempt(work, done);
    busy.delete(button);
    button.ariaDisabled = null;
  };
  const props = { type: "button", class: style, "aria-label": name, onclick };
  return h("button", { key: label, ...props }, label);
}

/**
 * A form that is handled here, and never sent by the browser.
 * @param {(field: (name: string) => string) => unknown} submit
 * @param {Child[]} children
 */
export function form(submit, ...children) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const data = new FormData(event.currentTarget, event.submitter);
    submit((name) => String(data.get(name) ?? ""));
  };
  return h("form", { onsubmit, autocomplete: "off" }, children);
}

/**
 * @param {string} label
 * @param {string} tag `input`, `textarea` or `select`.
 * @param {Props} props
 * @param {Child[]} children
 */
export const field = (label, tag, props, ...children) =>
  h(
    "label.field",
    { class: tag },
    h("span", {}, label),
    h(tag, { spellcheck: "false", autocapitalize: "off", ...props }, children),
  );
