// The gateway's present state, kept up to date from the stream for as long as someone looks.

import { Refused, useToken } from "./api.mjs";
import { setClock } from "./format.mjs";
import { forget, record } from "./history.mjs";
import { pause, redraw } from "./page.mjs";
import { frames } from "./stream.mjs";

/** @import { Frame, Func, Job, Queue } from "./stream.mjs" */

const RETRY_MS = [250, 1000, 2000, 4000];
/** A glance at another tab should leave no gap in the plots. */
const HIDDEN_MS = 60_000;

export const live = {
  /** @type {Map<string, Func>} In order of name. */
  functions: new Map(),
  /** @type {Map<string, Queue>} In order of name. */
  queues: new Map(),
  /** @type {Job[]} */
  jobs: [],
  /** @type {Frame | undefined} The latest. */
  frame: undefined,
  isInternal: false,
  /** @type {{why: string} | undefined} */
  lost: undefined,
};

/** @type {AbortController | undefined} */
let connection;

/**
 * @template {{Name: string}} T
 * @param {Map<string, T>} known
 * @param {T[]} changed
 * @param {string[]} removed
 */
function merge(known, changed, removed) {
  const hasNew = changed.some((it) => !known.has(it.Name));
  for (const name of removed) known.delete(name);
  for (const it of changed) known.set(it.Name, it);
  return hasNew
    ? new Map([...known].sort(([a], [b]) => (a < b ? -1 : 1)))
    : known;
}

/**
 * @param {Frame} frame
 * @param {boolean} isWhole
 */
function apply(frame, isWhole) {
  if (isWhole) [live.functions, live.queues] = [new Map(), new Map()];
  if (live.isInternal && !frame.Caller.Internal) forget();
  // A token that is wrong, has expired or has been changed would be passed on to functions.
  if (!frame.Caller.Admin) useToken("");
  const {
    Functions,
    RemovedFunctions = [],
    Queues,
    RemovedQueues = [],
  } = frame;
  live.functions = merge(live.functions, Functions, RemovedFunctions);
  live.queues = merge(live.queues, Queues, RemovedQueues);
  live.jobs = frame.Jobs ?? live.jobs;
  live.isInternal = frame.Caller.Internal;
  live.frame = frame;
  live.lost = undefined;
  // A first frame is either an old one, or from before the gateway began to count.
  if (!isWhole) {
    setClock(frame.TimestampMs);
    record(frame, live.functions);
  }
  redraw();
}

/**
 * @param {AbortSignal} signal
 * @param {(frame?: Frame) => void} report Called at each frame and each loss.
 */
async function follow(signal, report) {
  for (let failures = 0; !signal.aborted; failures++) {
    let [why, isWhole] = ["", true];
    try {
      for await (const frame of frames(signal)) {
        if (signal.aborted) break;
        apply(frame, isWhole);
        report(frame);
        [failures, isWhole] = [0, false];
      }
    } catch (error) {
      if (error instanceof Refused) why = error.message;
    }
    report();
    if (signal.aborted) return;
    live.lost = { why };
    redraw();
    await pause(RETRY_MS[Math.min(failures, RETRY_MS.length - 1)], signal);
  }
}

/**
 * Opens the stream anew, and keeps it open.
 * @returns {Promise<Frame | undefined>} The first frame, unless the first try fails.
 */
export function connect() {
  connection?.abort();
  connection = new AbortController();
  const { signal } = connection;
  return new Promise((resolve) => follow(signal, resolve));
}

/** Drops all that is known, which may be more than the next reader may see. */
export function clear() {
  [live.functions, live.queues, live.jobs] = [new Map(), new Map(), []];
  [live.frame, live.isInternal] = [undefined, false];
  forget();
  redraw();
}

/** The gateway counts calls only while a stream is open, so a forgotten tab closes its own. */
export function connectWhileSeen() {
  let timer = 0;
  const heed = () => {
    clearTimeout(timer);
    if (document.hidden)
      timer = window.setTimeout(() => connection?.abort(), HIDDEN_MS);
    else if (!connection || connection.signal.aborted) connect();
  };
  document.addEventListener("visibilitychange", heed);
  heed();
}
