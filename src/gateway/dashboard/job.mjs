// One job: its runs, its schedules, and running it now.

import { attempt, field, form } from "./actions.mjs";
import { json, path } from "./api.mjs";
import { h } from "./dom.mjs";
import { fromTicks } from "./format.mjs";
import { cancelRun, runState, runTime } from "./job_run.mjs";
import { nextFiring, startRun } from "./jobs.mjs";
import { live } from "./live.mjs";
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
  padded,
  tag,
  when,
} from "./parts.mjs";
import { pager, table } from "./table.mjs";
import { functionLinks } from "./vitals.mjs";

/** @import { Run } from "./job_run.mjs" */
/** @import { Job, Schedule } from "./stream.mjs" */

/** @param {Schedule[]} rows */
const schedulesTable = (rows) =>
  table("Schedules", rows, (_, index) => index, [
    ["Schedule", (it) => code(it.Schedule)],
    ["Time zone", (it) => it.TimeZone || "UTC"],
    ["Next firing", (it) => when(nextFiring(it))],
  ]);

/** @param {Job} it */
const definition = (it) =>
  facts([
    ["Image", it.Image && code(it.Image)],
    ["Allowed images", it.ImagesWhitelist?.join(", ")],
    ["Runs at once", it.NumberParallelJob],
    ["Depends on", functionLinks(it.DependsOn)],
  ]);

/** @type {import("./page.mjs").Page} */
export function job({ names: [name], signal }) {
  /** @type {() => Promise<Run[]>} */
  const load = () => json(path`job/${name}?history=100`);
  const runs = poll(signal, load);
  const [runPages, schedulePages] = [pager(20), pager(10)];

  /** @param {Run[]} rows */
  const runsTable = (rows) =>
    table("Runs", rows, (it) => it.Id, [
      [
        "Run",
        (it) => h("a.id.short", { href: path`#/jobs/${name}/${it.Id}` }, it.Id),
      ],
      ["State", runState],
      ["Queued", (it) => when(fromTicks(it.InQueueTimestamp))],
      ["Took", runTime, "number wide"],
      ["Tries", (it) => it.Tries || none(), "number wide"],
      ["Exit code", (it) => it.ExitCode ?? none(), "number wide"],
      ["", (it) => cancelRun(name, it), "actions"],
    ]);

  /** @param {Run[]} all */
  const runList = (all) =>
    all.length === 0
      ? empty("No runs yet")
      : runPages.show(
          all.toSorted((a, b) => b.InQueueTimestamp - a.InQueueTimestamp),
          runsTable,
        );

  const starter = form(
    (value, button) => {
      const args = value("arguments").split(/\r?\n/).filter(Boolean);
      return attempt(button, () => startRun(name, args), {
        done: `A run of ${name} is queued.`,
      });
    },
    field("Arguments, one on each line", "textarea", {
      name: "arguments",
      rows: 2,
    }),
    h("button.primary", {}, "Run now"),
  );

  return () => {
    const title = crumbs("Jobs", "#/jobs", name);
    const it = live.jobs.find(
      (it) => it.Name.toLowerCase() === name.toLowerCase(),
    );
    if (!it) return [heading(title), h("div.card", {}, empty("No such job"))];
    const schedules = it.Schedules.toSorted(
      (a, b) => nextFiring(a) - nextFiring(b),
    );
    return [
      heading(title, it.Visibility === "Private" && tag("private")),
      h(
        "div.columns",
        {},
        card("Runs", null, loaded(runs, runList)),
        h(
          "div.stack",
          {},
          card("New run", null, padded(starter)),
          card(
            "Schedules",
            null,
            schedules.length > 0
              ? schedulePages.show(schedules, schedulesTable)
              : empty("None", "It runs when it is asked to."),
          ),
          card("Definition", null, padded(definition(it))),
        ),
      ),
    ];
  };
}
