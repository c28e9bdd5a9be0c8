// One function: its state, replicas, cold starts and logs, around the cards of the other modules.

import { action } from "./actions.mjs";
import { json, path, post } from "./api.mjs";
import { h } from "./dom.mjs";
import { duration, plural } from "./format.mjs";
import { callTrial } from "./function_call.mjs";
import { scaling } from "./function_scaling.mjs";
import { settings } from "./function_settings.mjs";
import { live } from "./live.mjs";
import { logBox } from "./logs.mjs";
import { poll, redraw } from "./page.mjs";
import {
  card,
  choices,
  code,
  crumbs,
  empty,
  heading,
  loaded,
  none,
  notice,
  state,
  tag,
  when,
} from "./parts.mjs";
import { bar } from "./plot.mjs";
import { locked } from "./sign_in.mjs";
import { pager, table } from "./table.mjs";
import { functionState, vitals } from "./vitals.mjs";

/** @import { Func } from "./stream.mjs" */

/** @type {Record<string, import("./parts.mjs").Tone>} Any other status is the reason for a failure. */
const POD_TONES = {
  Running: "good",
  Starting: "busy",
  Pending: "busy",
  Stopping: "warn",
};

/** @param {Func["Pods"]} pods */
const podsTable = (pods) =>
  table("Replicas", pods, (it, index) => it.Name || index, [
    ["Replica", (it) => it.Name || none()],
    ["State", (it) => state(POD_TONES[it.Status] ?? "bad", it.Status), "prose"],
    live.isInternal && ["Address", (it) => (it.Ip ? code(it.Ip) : none())],
  ]);

/** @param {Func["ColdStarts"]} starts */
function coldStarts(starts) {
  const times = starts.map((it) => it.DurationMs).sort((a, b) => a - b);
  const median = duration(times[times.length >> 1]);
  const longest = Math.max(1, ...times);
  return card(
    "Cold starts",
    times.length > 1 &&
      h("span.dim", {}, `median ${median} of the last ${times.length}`),
    times.length === 0
      ? empty("None yet", "Each wake is timed until a replica is ready.")
      : table(
          "Cold starts",
          starts.slice(-5).reverse(),
          (it) => it.TimestampMs,
          [
            ["When", (it) => when(it.TimestampMs), "narrow"],
            ["Until ready", (it) => duration(it.DurationMs), "number narrow"],
            [
              h("span.unseen", {}, "Share of the longest"),
              (it) => bar([[it.DurationMs, "other"]], longest),
            ],
          ],
        ),
  );
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
function logs(name, signal) {
  /** @type {() => Promise<{Replica: string, Lines: string[]}[]>} */
  const load = () => json(path`status-function/${name}/logs?tail=200`);
  const loading = poll(signal, load);
  let chosen = "";
  /** @param {string} replica */
  const choose = (replica) => {
    chosen = replica;
    redraw();
  };
  return () => {
    const all = loading.value ?? [];
    const shown = all.find((it) => it.Replica === chosen) ?? all[0];
    /** @type {[string, string][]} */
    const names = all.map((it) => [it.Replica, it.Replica]);
    return card(
      "Logs",
      all.length > 1 && choices("Replica", names, shown.Replica, choose),
      loaded(loading, () =>
        shown
          ? logBox(`Log of ${shown.Replica}`, shown.Lines.join("\n"))
          : empty("No output", "What its replicas print shows here."),
      ),
    );
  };
}

/** @param {Func} it */
const faults = (it) => [
  it.Error && notice("bad", h("strong", {}, "Bad annotation. "), it.Error),
  it.Failure &&
    notice("bad", h("strong", {}, "A replica cannot start. "), it.Failure),
  it.WaitsFor && notice("warn", `Its start waits for ${it.WaitsFor}.`),
  it.Ignored.length > 0 &&
    notice(
      "warn",
      `These annotations have no effect: ${it.Ignored.join(", ")}.`,
    ),
];

/** @param {Func} it */
function tools({ Name, PodType, State }) {
  const { Length = 0, Failed = 0 } = live.queues.get(Name) ?? {};
  const notes = [
    Length > 0 && ` · ${plural(Length, "call")}`,
    Failed > 0 && h("span.bad", {}, ` · ${plural(Failed, "dead letter")}`),
  ];
  return [
    live.isInternal &&
      h("a.button", { href: path`#/queues/${Name}` }, "Queue", notes),
    // Workers start themselves.
    PodType !== "WebSocket" &&
      action("Wake", () => post(path`wake-function/${Name}`), {
        done: `${Name} is asked to wake.`,
        style: State === "Asleep" ? "primary" : "",
      }),
  ];
}

/** @type {import("./page.mjs").Page} */
export function func({ names: [name], signal }) {
  const trial = callTrial(name, signal);
  const size = live.isInternal ? scaling(name, signal) : null;
  const log =
    live.isInternal && live.frame?.Gateway.Local ? logs(name, signal) : null;
  const pods = pager(10);
  const title = crumbs("Functions", "#/", name);
  return () => {
    const it = live.functions.get(name);
    if (!it) {
      const hint =
        !live.isInternal && "Or it is private: enter the admin token.";
      return [
        heading(title),
        h("div.card", {}, empty("No such function", hint)),
      ];
    }
    const calls = live.frame?.Calls.find((calls) => calls.Name === name);
    const replicas = card(
      "Replicas",
      h(
        "span.dim",
        {},
        `${it.NumberReady} ready of ${it.NumberRequested}`,
        !!calls?.Open && ` · ${plural(calls.Open, "open call")}`,
        !!calls?.Waiting && ` · ${calls.Waiting} waiting`,
      ),
      it.Pods.length > 0
        ? pods.show(it.Pods, podsTable)
        : empty("No replicas", it.State === "Asleep" && "A call wakes it."),
    );
    return [
      heading(
        title,
        [functionState(it), it.Visibility === "Private" && tag("private")],
        tools(it),
      ),
      faults(it),
      vitals(name),
      h(
        "div.columns",
        {},
        h(
          "div.stack",
          {},
          size?.(),
          trial(),
          log?.(),
          !size && locked("The reason for its size is private"),
        ),
        h("div.stack", {}, replicas, coldStarts(it.ColdStarts), settings(it)),
      ),
    ];
  };
}
