// The cluster: its leader, each member's lag, and space.

import { json } from "./api.mjs";
import { h } from "./dom.mjs";
import { bytes, count, plural } from "./format.mjs";
import { poll } from "./page.mjs";
import {
  card,
  code,
  facts,
  heading,
  loaded,
  none,
  notice,
  padded,
  state,
  summary,
  tag,
  tally,
} from "./parts.mjs";
import { bar } from "./plot.mjs";
import { table } from "./table.mjs";

/** @typedef {{id: string, address: string, role: string, appliedIndex: number | null, lag: number | null}} Member */
/** @typedef {{address: string | null, sizeBytes: number, freeBytes: number, isFull: boolean}} Volume */
/** @typedef {{quotaBytes: number, used: {setsBytes: number, filesBytes: number, queuesBytes: number}, volumes: Volume[]}} Space */
/**
 * @typedef {object} Cluster
 * @property {string | null} clusterId
 * @property {string} protocol
 * @property {string} build
 * @property {string | null} node
 * @property {string | null} leader
 * @property {string} [trouble]
 * @property {Member[]} members
 * @property {Space | null} space
 * @property {boolean} isRestoring
 */

const LOAD_EVERY_MS = 2000;

/** @param {Member} member */
const answers = (member) => member.appliedIndex !== null;

/** @param {Member} member */
const nameOf = ({ address }) =>
  address
    ? address.split(/(?=:\d+$)/).map((it) => h("span.unbroken", {}, it))
    : "This node";

/** @param {Space} space */
const usedOf = ({ used }) =>
  used.setsBytes + used.filesBytes + used.queuesBytes;

/** @param {Cluster} cluster */
function health({ leader, members, space, trouble, isRestoring }) {
  if (!leader) return state("bad", "No leader");
  if (!space) return state("bad", "Store closed");
  if (space.volumes.some((it) => it.isFull)) return state("bad", "Disk full");
  if (usedOf(space) >= space.quotaBytes) return state("bad", "At the quota");
  if (isRestoring) return state("warn", "Restoring");
  if (trouble || !members.every(answers)) return state("warn", "Degraded");
  return state("good", "Healthy");
}

/** @param {Cluster} cluster */
function figures({ leader, members, space }) {
  const leading = members.find((it) => it.id === leader);
  const lag = Math.max(0, ...members.map((it) => it.lag ?? 0));
  return summary([
    ["Leader", leading ? nameOf(leading) : "None"],
    ["Members up", `${members.filter(answers).length} of ${members.length}`],
    ["Largest lag", count(lag), "log entries"],
    !!space && [
      "Stored",
      bytes(usedOf(space)),
      `of ${bytes(space.quotaBytes)}`,
    ],
  ]);
}

/** @param {Cluster} cluster */
function membersTable({ members, node, space }) {
  /** @param {Member} member */
  const disk = ({ id, address }) => {
    const own = id === node ? null : address;
    const volume = space?.volumes.find((it) => it.address === own);
    if (!volume?.sizeBytes) return none();
    const { sizeBytes, freeBytes, isFull } = volume;
    return h(
      "div.gauge",
      {},
      bar([[sizeBytes - freeBytes, isFull ? "bad" : "busy"]], sizeBytes),
      h(
        "span",
        {},
        `${bytes(freeBytes)} free`,
        h("span.wide", {}, ` of ${bytes(sizeBytes)}`),
      ),
    );
  };
  /** @param {Member} member */
  const role = (member) => {
    if (!answers(member)) return state("bad", "Does not answer");
    if (member.role === "learner") return state("busy", "Catching up");
    return state("good", member.role === "leader" ? "Leader" : "Follower");
  };
  return table("Members", members, (it) => it.id, [
    [
      "Member",
      (it) => [nameOf(it), it.id === node && it.address && tag("this node")],
    ],
    ["State", role],
    ["Lag", (it) => (it.lag === null ? none() : tally(it.lag)), "number"],
    [
      "Applied",
      (it) => (it.appliedIndex === null ? none() : count(it.appliedIndex)),
      "number wide",
    ],
    ["Disk", disk],
    ["Id", (it) => code(it.id), "wide"],
  ]);
}

/** @param {Space} space */
function quota(space) {
  const { setsBytes, filesBytes, queuesBytes } = space.used;
  /** @type {[number, string, string][]} */
  const shares = [
    [setsBytes, "busy", "Sets"],
    [filesBytes, "other", "Files"],
    [queuesBytes, "good", "Queues"],
  ];
  const left = Math.max(0, space.quotaBytes - usedOf(space));
  return padded(
    bar(
      shares.map(([value, tone]) => [value, tone]),
      space.quotaBytes,
    ),
    h(
      "div.legend",
      {},
      shares.map(([value, tone, name]) =>
        h("span.key", { class: tone }, `${name} ${bytes(value)}`),
      ),
      h("span.dim", {}, `${bytes(left)} left`),
    ),
  );
}

/** @type {import("./page.mjs").Page} */
export function cluster({ signal }) {
  /** @type {() => Promise<Cluster>} */
  const load = () => json("cluster");
  const status = poll(signal, load, LOAD_EVERY_MS);
  /** @param {Cluster} it */
  const identity = (it) =>
    facts([
      ["Cluster id", it.clusterId && code(it.clusterId)],
      ["Build", it.build],
      ["Protocol", it.protocol],
    ]);
  return () => [
    heading("Cluster", !status.error && status.value && health(status.value)),
    loaded(status, (it) => [
      it.trouble && notice("warn", it.trouble),
      it.isRestoring && notice("warn", "A restore is unfinished."),
      figures(it),
      card(
        "Members",
        h("span.dim", {}, plural(it.members.length, "node")),
        membersTable(it),
      ),
      h(
        "div.columns",
        {},
        it.space && card("Quota", null, quota(it.space)),
        card("Identity", null, padded(identity(it))),
      ),
    ]),
  ];
}
