// Trying one MCP tool.

import { field, form } from "./actions.mjs";
import { json, reason } from "./api.mjs";
import { textBlock } from "./body.mjs";
import { h } from "./dom.mjs";
import { duration } from "./format.mjs";
import { task } from "./page.mjs";
import { card, code, facts, notice, padded, state, tag } from "./parts.mjs";

/** @typedef {{type?: string | string[], description?: string, default?: unknown, enum?: unknown[], required?: string[], properties?: Record<string, Schema>}} Schema */
/** @typedef {{name: string, description?: string, inputSchema?: Schema}} Tool */
/** @typedef {{isError?: boolean, content?: {type: string, text?: string}[], structuredContent?: unknown}} Result */

const SHOWN_CHARACTERS = 64 << 10;

/** @type {Record<string, unknown>} */
const BLANKS = { integer: 0, number: 0, boolean: false, array: [], object: {} };

/**
 * @param {string} method
 * @param {string} params As JSON text, so that long numbers keep every digit.
 * @param {AbortSignal} signal
 */
export async function rpc(method, params, signal) {
  const { result, error } = await json("mcp", {
    method: "POST",
    headers: {
      accept: "application/json, text/event-stream",
      "content-type": "application/json",
      "mcp-protocol-version": "2025-11-25",
    },
    body: `{"jsonrpc":"2.0","id":1,"method":"${method}","params":${params}}`,
    signal,
  });
  if (error) throw new Error(error.message);
  return result;
}

/**
 * A value of the right shape, with only what is required.
 * @param {Schema | undefined} schema
 * @returns {unknown}
 */
function example(schema) {
  if (!schema?.properties) {
    const blank = BLANKS[String([schema?.type].flat()[0])];
    return schema?.default ?? schema?.enum?.[0] ?? blank ?? "";
  }
  const names = Array.isArray(schema.required) ? schema.required : [];
  return Object.fromEntries(
    names.map((name) => [name, example(schema.properties?.[name])]),
  );
}

/**
 * A line for each argument. An object, such as a request's body, gives way to its own members.
 * @param {Schema | undefined} schema
 * @param {string} prefix
 * @returns {Parameters<typeof facts>[0]}
 */
const members = (schema, prefix) =>
  Object.entries(schema?.properties ?? {}).flatMap(([key, it]) => {
    if (it?.properties && !prefix) return members(it, `${key}.`);
    const about = [
      code([it?.type ?? "any"].flat().join(" | ")),
      schema?.required?.includes?.(key) && tag("required"),
      it?.description && h("div.dim", {}, it.description),
    ];
    return [[prefix + key, about]];
  });

/**
 * @param {Result} result
 * @param {number} milliseconds
 */
function resultView({ isError, content, structuredContent }, milliseconds) {
  const parts = (content ?? []).map((it) => it.text ?? `[${it.type}]`);
  const text = parts.join("\n") || JSON.stringify(structuredContent, null, 2);
  return [
    h(
      "p",
      {},
      isError ? state("bad", "Error") : state("good", "Succeeded"),
      h("span.dim", {}, ` · ${duration(milliseconds)}`),
    ),
    text && textBlock("Result", text.slice(0, SHOWN_CHARACTERS)),
    text?.length > SHOWN_CHARACTERS && h("p.dim", {}, "The rest is not shown."),
  ];
}

/**
 * @param {Tool} tool
 * @param {AbortSignal} signal
 */
export function toolTrial({ name, description, inputSchema }, signal) {
  /** @type {import("./page.mjs").Task<import("./dom.mjs").Child>} */
  const trial = task();

  /** @param {string} text */
  async function call(text) {
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`The arguments are not JSON: ${reason(error)}`);
    }
    const started = performance.now();
    const params = `{"name":${JSON.stringify(name)},"arguments":${text}}`;
    const result = await rpc("tools/call", params, signal);
    return resultView(result, performance.now() - started);
  }

  const parameters = facts(members(inputSchema, ""));
  const blank = JSON.stringify(example(inputSchema) || {}, null, 2);
  const schema = h(
    "details",
    {},
    h("summary.dim", {}, "Schema"),
    textBlock("Schema", JSON.stringify(inputSchema ?? {}, null, 2)),
  );

  return () =>
    h(
      "div",
      { key: name },
      card(
        name,
        null,
        padded(
          description && h("p.prose", {}, description),
          parameters,
          schema,
          form(
            (value) => trial.run(() => call(value("arguments").trim() || "{}")),
            field(
              "Arguments",
              "textarea",
              { name: "arguments", rows: 6 },
              blank,
            ),
            h("button.primary", {}, trial.isBusy ? "Calling…" : "Call tool"),
          ),
          h(
            "div.stack",
            { "aria-live": "polite" },
            trial.error ? notice("bad", trial.error) : trial.value,
          ),
        ),
      ),
    );
}
