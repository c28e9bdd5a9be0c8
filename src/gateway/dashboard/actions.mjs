// Buttons that change something, the question before a loss, and the note of how it went.

import { reason } from "./api.mjs";
import { h } from "./dom.mjs";
import { redraw, screen } from "./page.mjs";

/** @import { Child, Props } from "./dom.mjs" */

const NOTE_MS = 6000;

/** @type {{text: string, isError: boolean} | undefined} */
let note;
let noteTimer = 0;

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
 * Makes a change, says how it went, and has the page load again. A second press meanwhile does nothing.
 * @param {HTMLElement} button
 * @param {() => Promise<unknown>} work
 * @param {{done?: string, ask?: string}} words What to say afterwards, and what to ask first.
 */
export async function attempt(button, work, { done, ask }) {
  if (button.ariaDisabled || (ask && !confirm(ask))) return;
  // `disabled` would take the keyboard's focus away.
  button.ariaDisabled = "true";
  try {
    await work();
    if (done) tell(done, false);
  } catch (error) {
    tell(reason(error), true);
  }
  button.ariaDisabled = null;
  screen.dispatchEvent(new Event("change"));
}

/**
 * @param {string} label
 * @param {() => Promise<unknown>} work
 * @param {{done?: string, ask?: string, name?: string, style?: string, key?: string}} [options]
 *   `name` is a fuller one for a screen reader. With a `key`, the focus outlasts a new label.
 */
export function action(
  label,
  work,
  { name, style, key = label, ...words } = {},
) {
  /** @param {{currentTarget: HTMLButtonElement}} event */
  const onclick = ({ currentTarget }) => attempt(currentTarget, work, words);
  const props = { type: "button", class: style, "aria-label": name, onclick };
  return h("button", { key, ...props }, label);
}

/**
 * A form that is handled here, and never sent by the browser.
 * @param {(field: (name: string) => string, button: HTMLElement) => unknown} submit
 * @param {Child[]} children
 */
export function form(submit, ...children) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const data = new FormData(event.currentTarget, event.submitter);
    const button = event.submitter ?? event.currentTarget;
    submit((name) => String(data.get(name) ?? ""), button);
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
