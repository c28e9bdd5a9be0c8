// A function's settings, as the gateway has understood its annotations.

import { h } from "./dom.mjs";
import { span } from "./format.mjs";
import { card, facts, padded } from "./parts.mjs";
import { functionLinks } from "./vitals.mjs";

/** @import { Func, Retry, Settings } from "./stream.mjs" */
/** @typedef {Parameters<typeof facts>[0]} Facts */

/** @type {(name: string, visibility: number) => string} */
const marked = (name, visibility) =>
  `${name} (${visibility === 0 ? "public" : "private"})`;

/** @param {Retry} retry */
const retries = ({ TimeoutRetries, HttpStatusRetries }) =>
  TimeoutRetries.length === 0
    ? "None"
    : `After ${TimeoutRetries.join(", ")} s, on ${HttpStatusRetries.join(", ") || "a timeout"}`;

/**
 * @param {Func} it
 * @returns {Facts}
 */
function sizes(it) {
  const most = it.Scale?.ReplicaMax;
  const { WakeUp = [], ScaleDownTimeout = [] } = it.Schedule?.Default ?? {};
  const zone = ` (${it.Schedule?.TimeZoneID})`;
  const timeouts = ScaleDownTimeout.map(
    ({ Time, Value }) => `${span(Value)} from ${Time}`,
  );
  /** @param {string} kind */
  const resource = (kind) =>
    ["Request", "Limit"]
      .filter((side) => it.Resources?.[kind + side])
      .map((side) => `${side.toLowerCase()} ${it.Resources?.[kind + side]}`)
      .join(", ");
  return [
    [
      "Replicas",
      `${it.ReplicasMin} when idle, ${it.ReplicasAtStart} at start${most ? `, ${most} at most` : ""}`,
    ],
    ["Idle after", span(it.TimeoutSecondBeforeSetReplicasMin)],
    ["Idle by the clock", timeouts.length > 0 && timeouts.join(", ") + zone],
    ["Wakes at", WakeUp.length > 0 && WakeUp.join(", ") + zone],
    ["Depends on", functionLinks(it.DependsOn)],
    ["CPU", resource("Cpu")],
    ["Memory", resource("Memory")],
  ];
}

/**
 * @param {Settings} it
 * @returns {Facts}
 */
function forInternalCallers(it) {
  const limit = it.RateLimit;
  const topics = it.Kafka.map((it) => `${it.Topic} (${it.ConsumerGroupId})`);
  const wakers = [it.WakeOnEvent && "events", it.WakeOnAnyCall && "any call"];
  const tools = it.Mcp ? `Server at ${it.Mcp}` : it.OpenApi && "From OpenAPI";
  return [
    ["Sync timeout", span(it.HttpTimeout)],
    ["Calls on a replica", it.MaxConcurrency && `${it.MaxConcurrency} at most`],
    [
      "Rate limit",
      limit &&
        `${limit.PerSecond} a second, burst ${limit.Burst}, by ${limit.By.toLowerCase()}`,
    ],
    [
      "Token rule",
      it.Auth !== "Default" && (it.Auth === "Rule" ? "Its own" : "None"),
    ],
    ["Hosts", it.Hosts.join(", ")],
    ["Probe paths", it.ProbePaths.join(", ")],
    ["Protocol", it.Protocol !== "Auto" && it.Protocol],
    ["Waiting page", it.WaitingPage && "Shown"],
    ["Also woken by", wakers.filter(Boolean).join(", ")],
    ["Kafka", topics.join(", ")],
    ["MCP tools", tools && h("a", { href: "#/mcp" }, tools)],
  ];
}

/** @param {Func} it */
export function settings(it) {
  const paths = it.PathsStartWithVisibility.map((it) =>
    marked(it.Path, it.Visibility),
  );
  const events = it.SubscribeEvents.map((it) => marked(it.Name, it.Visibility));
  const all = facts([
    ["Kind", it.PodType],
    ["Access", `${it.Visibility}, ${it.Trust.toLowerCase()}`],
    ["Paths", paths.join(", ")],
    ["Events", events.join(", ")],
    ...sizes(it),
    [
      "Async calls",
      `${it.NumberParallelRequest} at once, ${it.NumberParallelRequestPerPod} on a replica`,
    ],
    ["Async retries", retries(it.Retry.DefaultAsync)],
    ["Async timeout", span(it.Retry.DefaultAsync.HttpTimeout)],
    ...(it.Settings ? forInternalCallers(it.Settings) : []),
  ]);
  return card("Settings", null, padded(all));
}
