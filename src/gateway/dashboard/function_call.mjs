// The form that tries a call.

import { field, form } from "./actions.mjs";
import { path, send } from "./api.mjs";
import { answerView, preview } from "./body.mjs";
import { h } from "./dom.mjs";
import { task } from "./page.mjs";
import { card, notice, padded } from "./parts.mjs";
import { callAddress } from "./queue_call.mjs";

const METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"];

/** @param {string} text One `Name: value` a line. */
function parseHeaders(text) {
  const headers = new Headers();
  for (const line of text.split("\n").filter((it) => it.trim())) {
    const [name, ...value] = line.split(":");
    try {
      headers.append(value.length > 0 ? name.trim() : "", value.join(":"));
    } catch {
      throw new Error(`This is not a header such as "Name: value": ${line}`);
    }
  }
  return headers;
}

/**
 * @param {string} name
 * @param {(field: string) => string} value
 * @param {AbortSignal} signal
 */
async function call(name, value, signal) {
  const isAsync = value("route") === "async-function";
  const base = new URL(path`${value("route")}/${name}/`, location.href).href;
  const { href } = new URL(base + value("path").trim().replace(/^\//, ""));
  if (!href.startsWith(base)) throw new Error("The path leaves the function.");
  const [method, body] = [value("method"), value("body") || undefined];
  if (body && (method === "GET" || method === "HEAD"))
    throw new Error(`A browser sends no body with ${method}. Choose POST.`);
  const headers = parseHeaders(value("headers"));
  if (/^\s*[[{]/.test(body ?? "") && !headers.has("content-type"))
    headers.set("content-type", "application/json");

  const started = performance.now();
  const answer = await send(href, { method, headers, body, signal });
  if (answer.type === "opaqueredirect")
    return notice(
      "rest",
      "It answered with a redirect, which is not followed.",
    );
  const shown = await preview(answer);
  const id = isAsync && answer.ok && answer.headers.get("slimfaas-element-id");
  if (!id) return answerView(shown, performance.now() - started);
  const link = h("a", { href: callAddress(name, id) }, "Follow the call");
  return notice("good", "Queued. ", link);
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function callTrial(name, signal) {
  /** @type {import("./page.mjs").Task<import("./dom.mjs").Child>} */
  const trial = task();
  const methods = METHODS.map((it) => h("option", {}, it));
  const fields = form(
    (value) => trial.run(() => call(name, value, signal)),
    h(
      "div.row",
      {},
      field("Method", "select", { name: "method" }, methods),
      field("Path", "input", { name: "path", placeholder: "/" }),
      h("button.primary", { name: "route", value: "function" }, "Call"),
      h("button", { name: "route", value: "async-function" }, "Call async"),
    ),
    h(
      "details",
      {},
      h("summary.dim", {}, "Headers and body"),
      field("Headers", "textarea", {
        name: "headers",
        rows: 2,
        placeholder: "Name: value",
      }),
      field("Body", "textarea", { name: "body", rows: 4 }),
    ),
  );
  const outcome = () =>
    trial.error ? notice("bad", trial.error) : trial.value;
  return () =>
    card(
      "Try a call",
      null,
      padded(
        fields,
        h(
          "div",
          { "aria-live": "polite" },
          trial.isBusy ? h("p.dim", {}, "Waiting for the answer…") : outcome(),
        ),
      ),
    );
}
