// Entering the admin token, and forgetting it.

import { field, form } from "./actions.mjs";
import { hasToken, useToken } from "./api.mjs";
import { h } from "./dom.mjs";
import { clear, connect, live } from "./live.mjs";
import { task } from "./page.mjs";
import { code, empty, notice } from "./parts.mjs";

/** @type {import("./page.mjs").Task<void>} */
const check = task();

const dialog = () => document.querySelector("dialog");
const open = () => dialog()?.showModal();
const close = () => dialog()?.close();

/** @param {string} token */
async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) throw new Error("That is not the admin token.");
  useToken(token);
  const frame = await connect();
  if (frame?.Caller.Admin) return close();
  useToken("");
  connect();
  throw new Error(
    frame ? "That is not the admin token." : "The gateway did not answer.",
  );
}

function signOut() {
  useToken("");
  clear();
  connect();
}

export function tokenButton() {
  if (hasToken() && !check.isBusy)
    return h("button", { onclick: signOut }, "Forget token");
  // An address can make a caller internal, and then the token adds little.
  const style = !!live.frame && !live.isInternal && "primary";
  return h("button", { onclick: open, class: style }, "Admin token");
}

/** @param {string} title */
export const locked = (title) =>
  h(
    "div.card",
    {},
    empty(title, h("button", { onclick: open }, "Enter the admin token")),
  );

/** @param {{target: Element}} event */
function onclose({ target }) {
  target.querySelector("form")?.reset();
  check.run(async () => {});
}

export const tokenDialog = () =>
  h(
    "dialog",
    { "aria-labelledby": "token-title", onclose },
    form(
      (value) => check.isBusy || check.run(() => signIn(value("token").trim())),
      h("h2", { id: "token-title" }, "Enter the admin token"),
      h(
        "p.dim",
        {},
        [code("slimgate token"), " prints it. "],
        "It stays in this tab's memory, so a reload forgets it.",
      ),
      !isSecureContext &&
        notice(
          "warn",
          "Without HTTPS the network can read the token, and so can a function's page that opened this one.",
        ),
      // Not a password field: a password manager would offer it to functions' pages too.
      field("Token", "input", {
        name: "token",
        class: "secret",
        required: true,
        autocomplete: "off",
      }),
      h("div", { role: "alert" }, check.error && notice("bad", check.error)),
      h(
        "div.buttons",
        {},
        h("button", { type: "button", onclick: close }, "Cancel"),
        h("button.primary", {}, "Use token"),
      ),
    ),
  );
