// Every job, with its next firing.

import { action } from "./actions.mjs";
import { json, path } from "./api.mjs";
import { h } from "./dom.mjs";
import { hasEnded, runState } from "./job_run.mjs";
import { live } from "./live.mjs";
import {
  card,
  code,
  empty,
  heading,
  matches,
  none,
  search,
  tag,
  tally,
  when,
} from "./parts.mjs";
import { pager, table } from "./table.mjs";

/** @import { Job, Schedule } from "./stream.mjs" */

/**
 * @param {string} name
 * @param {string[]} args
 * @returns {Promise<{Id: string}>}
 */
export const startRun = (name, args) =>
  json(path`job/${name}`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ Args: args }),
  });

/** @param {Schedule} schedule Unix milliseconds, or infinity for one that never occurs. */
export const nextFiring = ({ NextExecutionTimestamp }) =>
  (NextExecutionTimestamp ?? Number.POSITIVE_INFINITY) * 1000;

/** @param {Job} it */
const soonest = (it) =>
  it.Schedules.map(nextFiring).reduce(
    (a, b) => Math.min(a, b),
    Number.POSITIVE_INFINITY,
  );

/** @param {Job} it */
const unfinished = (it) => it.RunningJobs.filter((run) => !hasEnded(run));

/** @param {Job} it A run is listed from its start until its TTL is over. */
const recentRun = ({ Name, RunningJobs: [run] }) =>
  run
    ? h("a", { href: path`#/jobs/${Name}/${run.ElementId}` }, runState(run))
    : none();

/** @param {Job} it `Default` is always defined, and can run nothing until it is given an image. */
const canRun = (it) => !!it.Image || !!it.ImagesWhitelist?.length;

/** @param {Job[]} rows */
const jobsTable = (rows) =>
  table("Jobs", rows, (it) => it.Name, [
    [
      "Job",
      (it) => [
        h("a.name", { href: path`#/jobs/${it.Name}` }, it.Name),
        it.Visibility === "Private" && tag("private"),
      ],
    ],
    ["Image", (it) => (it.Image ? code(it.Image) : none()), "wide prose"],
    [
      "Running",
      (it) => [
        tally(unfinished(it).length),
        h("span.faint", {}, ` of ${it.NumberParallelJob}`),
      ],
      "number wide",
    ],
    ["Recent run", recentRun, "wide"],
    ["Schedules", (it) => tally(it.Schedules.length), "number wide"],
    ["Next firing", (it) => (it.Schedules.length ? when(soonest(it)) : none())],
    [
      "",
      ({ Name, Image }) =>
        Image &&
        action("Run now", () => startRun(Name, []), {
          done: `A run of ${Name} is queued.`,
          name: `Run now: ${Name}`,
        }),
      "actions",
    ],
  ]);

/** @type {import("./page.mjs").Page} */
export function jobs() {
  const pages = pager();
  let sought = "";
  const finder = search("Search jobs", (text) => {
    sought = text;
    pages.rewind();
  });
  return () => {
    const all = live.jobs.filter(canRun);
    const found = all.filter((it) => matches(it.Name, sought));
    const hint = live.isInternal
      ? ["Annotate one with ", code("SlimFaas/Job: true"), "."]
      : "Enter the admin token to see the private ones.";
    const nothing =
      all.length > 0 ? empty("No job matches") : empty("No jobs", hint);
    return [
      heading("Jobs"),
      card(
        "Definitions",
        all.length > 0 && finder,
        found.length > 0 ? pages.show(found, jobsTable) : nothing,
      ),
    ];
  };
}
