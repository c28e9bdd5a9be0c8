// Why a function has its size.

import { json, path } from "./api.mjs";
import { h } from "./dom.mjs";
import { amount, plural, span } from "./format.mjs";
import { KEPT, RECENT } from "./history.mjs";
import { poll } from "./page.mjs";
import { card, code, facts, loaded, notice, padded, when } from "./parts.mjs";
import { plot } from "./plot.mjs";
import { pager, table } from "./table.mjs";

/** @typedef {{name: string, query: string, threshold: number, value: number | null, wants: number | null, error: string | null}} Trigger */
/** @typedef {{at: string, from: number, to: number, detail: string}} Change */
/**
 * @typedef {object} Scaling
 * @property {{requested: number, ready: number, desired: number}} replicas
 * @property {{state: string, wants: number, secondsSinceLastCall: number | null, idleTimeoutSeconds: number, secondsUntilIdle: number | null, nextWakeUp: string | null}} activity
 * @property {{wants: number | null, allowed: number | null}} metrics
 * @property {Trigger[]} triggers
 * @property {{topic: string, group: string, pending: number | null, error: string | null}[]} kafka
 * @property {{cause: string, detail: string}[]} heldBy
 * @property {Change[]} changes
 */

/** @param {Scaling} scaling */
function verdict({
  replicas: { requested, ready, desired },
  activity,
  metrics,
  heldBy,
}) {
  if (heldBy.some((it) => it.cause === "fixed-replicas"))
    return `It has ${plural(requested, "replica")}.`;
  const isActive = activity.state === "active";
  if (desired === 0)
    return requested === 0
      ? "It sleeps, because nothing has called it lately."
      : "It is idle, and is going to sleep.";
  const size =
    desired === ready
      ? `It has ${plural(ready, "replica")}`
      : `It has ${plural(ready, "ready replica")} and should have ${desired}`;
  if ((metrics.allowed ?? 0) > activity.wants)
    return metrics.wants === metrics.allowed
      ? `${size}, because its triggers want that many.`
      : `${size}. Its triggers want ${metrics.wants ?? "no change"}, and are held back.`;
  return isActive
    ? `${size}, because it has been called or woken lately.`
    : `${size}. It is idle, and that is its minimum.`;
}

/** @param {Scaling} scaling What slows the triggers' way down says nothing while calls keep it as large. */
const restraints = ({ heldBy, metrics, activity }) =>
  heldBy.filter(
    ({ cause }) =>
      !cause.startsWith("scale-down-") ||
      (metrics.allowed ?? 0) > activity.wants,
  );

/** @param {Scaling} scaling */
function signs({ activity, kafka }) {
  const { secondsSinceLastCall: quiet, secondsUntilIdle: left } = activity;
  return facts([
    ["Last call", quiet !== null && (quiet < 1 ? "now" : `${span(quiet)} ago`)],
    [
      "Idle",
      activity.state === "active" &&
        `in ${span(left ?? activity.idleTimeoutSeconds)}, unless it is called`,
    ],
    ["Next wake-up", activity.nextWakeUp && when(activity.nextWakeUp)],
    ...kafka.map(
      (it) =>
        /** @type {[string, string]} */ ([
          "Kafka",
          `${it.topic}, ${it.group}: ${it.error ?? `${amount(it.pending)} pending`}`,
        ]),
    ),
  ]);
}

/** @param {Change[]} changes */
const changesTable = (changes) =>
  table("Changes of size", changes, (it) => `${it.at} ${it.to}`, [
    ["Changed", (it) => when(it.at), "narrow"],
    ["Size", (it) => `${it.from} → ${it.to}`, "narrow"],
    ["Why", (it) => it.detail, "prose"],
  ]);

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function scaling(name, signal) {
  /** @type {Map<number, Trigger[]>} The triggers as they were read, by the second. */
  const readings = new Map();
  const second = () => Math.round(performance.now() / 1000);
  const changes = pager(5);
  const status = poll(signal, async () => {
    /** @type {Scaling} */
    const it = await json(path`status-function/${name}/scaling`);
    readings.set(second(), it.triggers);
    for (const at of readings.keys())
      if (at < second() - KEPT) readings.delete(at);
    return it;
  });

  /**
   * @param {Trigger} trigger
   * @param {number} index
   */
  function triggerView({ name, query, threshold, wants, error }, index) {
    const times = [...readings.keys()];
    const now = times[times.length - 1];
    const steps = now - times[0] < RECENT ? RECENT : KEPT;
    const values = Array.from({ length: steps }, (_, step) => {
      const at = now - steps + 1 + step;
      // An answer that comes a little late skips a second, which is no gap.
      const triggers = readings.get(at) ?? readings.get(at - 1);
      return triggers?.[index]?.value ?? null;
    });
    const wish = wants === null ? "" : `, wants ${plural(wants, "replica")}`;
    return h(
      "div.trigger",
      {},
      plot({
        title: `Trigger ${name}: threshold ${amount(threshold)}${wish}`,
        lines: [{ values, tone: "busy" }],
        steps,
        stepSeconds: 1,
        format: amount,
        threshold,
      }),
      h("p.dim", {}, code(query)),
      error && notice("warn", error),
    );
  }

  return () =>
    card(
      "Why this size",
      null,
      loaded(status, (it) => [
        padded(
          h("p.verdict", {}, verdict(it)),
          restraints(it).map(({ detail }) => notice("rest", detail)),
          signs(it),
        ),
        it.triggers.map(triggerView),
        it.changes.length > 0 && changes.show(it.changes, changesTable),
      ]),
    );
}
