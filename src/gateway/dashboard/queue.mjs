// One function's queue: its calls, and steering them.

import { action, form } from "./actions.mjs";
import { json, path, post } from "./api.mjs";
import { h } from "./dom.mjs";
import { count, plural } from "./format.mjs";
import { poll } from "./page.mjs";
import {
  card,
  choices,
  crumbs,
  empty,
  heading,
  httpStatus,
  loaded,
  notice,
  state,
  when,
} from "./parts.mjs";
import { callActions, callAddress, callState, STATES } from "./queue_call.mjs";
import { cursor, PAGE_ROWS, table } from "./table.mjs";

/** @import { Call } from "./queue_call.mjs" */
/**
 * @typedef {object} Listing
 * @property {Call[]} items
 * @property {string | null} next
 * @property {boolean} paused
 * @property {string | null} reason
 * @property {string | null} detail
 * @property {Record<string, number>} counts
 */

/** Reasons for a standing queue that need nobody's attention. */
const USUAL = ["at-limit", "not-due"];

/** @param {string} state */
const callsOf = (state) =>
  state === "failed" ? "dead letters" : `${state} calls`;

/** @type {import("./page.mjs").Page} */
export function queue({ names: [name], query, signal }) {
  const base = path`async-calls/${name}`;
  let filter = query.get("state") ?? "";
  if (!Object.hasOwn(STATES, filter)) filter = "";
  const pages = cursor(() => listing.refresh());
  const listing = poll(signal, () => {
    const state = filter && path`&state=${filter}`;
    const after = path`&after=${pages.after() ?? 0}`;
    /** @type {Promise<Listing>} */
    const page = json(`${base}?limit=${PAGE_ROWS}${after}${state}`);
    return page;
  });

  /** @param {Listing} listing */
  const steering = ({ paused, counts }) => [
    counts.failed > 0 &&
      action(
        `Retry ${plural(counts.failed, "dead letter")}`,
        () => post(`${base}/retry`),
        {
          key: "retry",
          done: "The dead letters are queued again.",
          style: "primary",
        },
      ),
    action(
      paused ? "Resume" : "Pause",
      () => post(`${base}/${paused ? "resume" : "pause"}`),
      { key: "pause" },
    ),
    filter !== "" &&
      action(
        `Purge ${callsOf(filter)}`,
        () => post(base + path`/purge?state=${filter}`),
        {
          ask: `Forget all ${callsOf(filter)} of ${name}? This cannot be undone.`,
          done: `The ${callsOf(filter)} are purged.`,
          style: "danger",
        },
      ),
  ];

  /** @param {Listing} listing */
  const filters = ({ counts }) =>
    choices(
      "State",
      [
        ["", "All"],
        ["queued", "Queued", counts.ready + counts.delayed],
        ["running", "Running", counts.running],
        ["retrying", "Retrying", counts.retrying],
        ["failed", "Dead letters", counts.failed],
        ["succeeded", "Succeeded", counts.succeeded],
        ["cancelled", "Cancelled", counts.cancelled],
      ],
      filter,
      (chosen) => {
        filter = chosen;
        pages.rewind();
      },
    );

  /** @param {Call[]} items */
  const calls = (items) =>
    table("Calls", items, (it) => it.id, [
      ["Call", (it) => h("a.id", { href: callAddress(name, it.id) }, it.id)],
      ["State", callState],
      ["Tries", (it) => count(it.tries), "number"],
      ["Last status", (it) => httpStatus(it.lastStatus), "wide"],
      ["Accepted", (it) => when(it.createdAt), "wide"],
      ["Next try", (it) => when(it.nextTryAt), "wide"],
      ["Ended", (it) => when(it.endedAt), "wide"],
      ["", (it) => callActions(name, it), "actions"],
    ]);

  const finder = form(
    (value) => location.assign(callAddress(name, value("id").trim())),
    h("input", {
      type: "search",
      name: "id",
      required: true,
      placeholder: "Go to a call's id",
      "aria-label": "Go to a call's id",
    }),
  );

  return () => [
    heading(
      crumbs("Queues", "#/queues", name),
      listing.value?.paused && state("warn", "Paused"),
      listing.value && steering(listing.value),
    ),
    loaded(listing, (it) => [
      it.detail &&
        notice(USUAL.includes(it.reason ?? "") ? "rest" : "warn", it.detail),
      card(
        "Calls",
        [filters(it), finder],
        it.items.length > 0
          ? calls(it.items)
          : empty("No calls here", "Calls are listed oldest first."),
        pages.steps(it.next),
      ),
    ]),
  ];
}
