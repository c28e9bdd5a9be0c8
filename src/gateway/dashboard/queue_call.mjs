// One async call: its tries and its result.

import { action } from "./actions.mjs";
import { json, path, post, remove, send } from "./api.mjs";
import { answerView, preview } from "./body.mjs";
import { h } from "./dom.mjs";
import { live } from "./live.mjs";
import { poll } from "./page.mjs";
import {
  card,
  code,
  crumbs,
  empty,
  facts,
  heading,
  httpStatus,
  loaded,
  padded,
  state,
  when,
} from "./parts.mjs";

/** @import { Preview } from "./body.mjs" */
/** @import { Tone } from "./parts.mjs" */
/**
 * @typedef {object} Call
 * @property {string} id
 * @property {keyof typeof STATES} state
 * @property {number} tries
 * @property {number | null} lastStatus
 * @property {string} createdAt
 * @property {string | null} startedAt
 * @property {string | null} nextTryAt
 * @property {string | null} endedAt
 */

/** @satisfies {Record<string, [Tone, string]>} */
export const STATES = {
  queued: ["rest", "Queued"],
  running: ["busy", "Running"],
  retrying: ["warn", "Retrying"],
  succeeded: ["good", "Succeeded"],
  failed: ["bad", "Dead letter"],
  cancelled: ["rest", "Cancelled"],
};

/** @param {Call} call */
export function callState(call) {
  const [tone, text] = STATES[call.state];
  return state(tone, text);
}

/**
 * @param {string} name
 * @param {string} id
 */
export const callAddress = (name, id) => path`#/queues/${name}/${id}`;

/**
 * @param {string} name
 * @param {Call} call
 */
export function callActions(name, { id, state, endedAt }) {
  const target = path`async-calls/${name}/${id}`;
  if (!endedAt)
    return action("Cancel", () => remove(target), {
      ask: `Cancel the call ${id}?`,
      done: "The call is cancelled.",
    });
  return (
    state === "failed" &&
    live.isInternal &&
    action("Retry", () => post(`${target}/retry`), {
      done: "The call is queued again.",
    })
  );
}

/** @type {import("./page.mjs").Page} */
export function queueCall({ names: [name, id], signal }) {
  const target = path`async-calls/${name}/${id}`;
  /** @type {{call: Call, result?: Preview} | undefined} */
  let known;
  const loading = poll(signal, async () => {
    /** @type {Call} */
    const call = await json(target);
    let result =
      known?.call.endedAt === call.endedAt ? known.result : undefined;
    if (call.endedAt) result ??= await preview(await send(`${target}/result`));
    known = { call, result };
    return known;
  });

  /** @param {Call} call */
  const story = (call) =>
    facts([
      ["Id", code(call.id)],
      ["Function", h("a", { href: path`#/functions/${name}` }, name)],
      ["Tries", call.tries],
      ["Last status", httpStatus(call.lastStatus)],
      ["Accepted", when(call.createdAt)],
      ["Last try began", when(call.startedAt)],
      ["Next try", when(call.nextTryAt)],
      ["Ended", when(call.endedAt)],
    ]);

  return () => [
    heading(
      crumbs(name, path`#/queues/${name}`, "Call"),
      loading.value && callState(loading.value.call),
      loading.value && callActions(name, loading.value.call),
    ),
    loaded(loading, ({ call, result }) =>
      h(
        "div.columns",
        {},
        card(
          "Result",
          null,
          result
            ? padded(answerView(result))
            : empty("No result yet", "It shows here when the call ends."),
        ),
        card("Call", null, padded(story(call))),
      ),
    ),
  ];
}
