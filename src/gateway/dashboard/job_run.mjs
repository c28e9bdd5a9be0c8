// One run of a job, with its log.

import { action } from "./actions.mjs";
import { json, path, remove } from "./api.mjs";
import { h } from "./dom.mjs";
import { duration, fromTicks, now } from "./format.mjs";
import { live } from "./live.mjs";
import { followLog } from "./logs.mjs";
import { poll } from "./page.mjs";
import {
  card,
  code,
  crumbs,
  empty,
  facts,
  heading,
  loaded,
  none,
  notice,
  padded,
  state,
  when,
} from "./parts.mjs";
import { functionLinks } from "./vitals.mjs";

/**
 * Times are in ticks.
 * @typedef {object} Run
 * @property {string} Id
 * @property {string} Name
 * @property {string} Status
 * @property {number} PositionInQueue
 * @property {number} InQueueTimestamp
 * @property {number} StartTimestamp
 * @property {number | null} [EndTimestamp]
 * @property {number} [Tries]
 * @property {number | null} [ExitCode]
 * @property {string} [Error]
 * @property {string[]} [WaitsFor]
 */

/** @type {Record<string, import("./parts.mjs").Tone>} */
const TONES = {
  Queued: "rest",
  Pending: "busy",
  Running: "busy",
  Succeeded: "good",
  Cancelled: "rest",
};

/** @param {{Status: string}} run */
export const runState = ({ Status }) => state(TONES[Status] ?? "bad", Status);

/** @param {{Status: string}} run */
export const hasEnded = ({ Status }) =>
  ["Succeeded", "Failed", "Cancelled"].includes(Status);

/** @param {Run} run */
export function runTime(run) {
  const start = fromTicks(run.StartTimestamp);
  const end = hasEnded(run) ? fromTicks(run.EndTimestamp) : now();
  return start && end ? duration(Math.max(0, end - start)) : none();
}

/**
 * @param {string} name
 * @param {Run} run
 */
export const cancelRun = (name, run) =>
  !hasEnded(run) &&
  action("Cancel", () => remove(path`job/${name}/${run.Id}`), {
    ask: `Cancel the run ${run.Id}?`,
    done: "The run is cancelled.",
  });

/** @param {Run} run */
const story = (run) =>
  facts([
    ["Id", code(run.Id)],
    ["Name", run.Name],
    run.Status === "Queued" && ["Runs ahead of it", run.PositionInQueue],
    ["Queued", when(fromTicks(run.InQueueTimestamp))],
    ["Started", when(fromTicks(run.StartTimestamp))],
    ["Took", runTime(run)],
    ["Tries", run.Tries],
    ["Exit code", run.ExitCode],
  ]);

/** @type {import("./page.mjs").Page} */
export function jobRun({ names: [name, id], signal }) {
  const target = path`job/${name}/${id}`;
  const log = followLog(`${target}/logs`, signal);
  let stage = "";
  const loading = poll(signal, async () => {
    /** @type {Run} */
    const run = await json(target);
    // The stream of a log ends with each try.
    const before = stage;
    stage = `${run.Status} ${run.Tries}`;
    if (live.isInternal && stage !== before && run.Status !== "Queued")
      log.read();
    return run;
  });
  const logView = () =>
    live.isInternal
      ? log.view()
      : empty("Logs are private", "Enter the admin token to read them.");

  return () => [
    heading(
      crumbs(name, path`#/jobs/${name}`, "Run"),
      loading.value && runState(loading.value),
      loading.value && cancelRun(name, loading.value),
    ),
    loaded(loading, (run) => [
      run.Error && notice("bad", h("strong", {}, "Cause: "), run.Error),
      run.WaitsFor &&
        notice("rest", "It waits for ", functionLinks(run.WaitsFor), "."),
      h(
        "div.columns",
        {},
        card("Log", null, logView()),
        card("Run", null, padded(story(run))),
      ),
    ]),
  ];
}
