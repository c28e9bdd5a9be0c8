// The status stream, and the parts of its frames that the pages read.

import { pieces, request } from "./api.mjs";

/** @typedef {{HttpTimeout: number, TimeoutRetries: number[], HttpStatusRetries: number[]}} Retry */
/**
 * @typedef {object} Settings
 * @property {number} HttpTimeout
 * @property {number | null} MaxConcurrency
 * @property {{PerSecond: number, Burst: number, By: string} | null} RateLimit
 * @property {string} Auth
 * @property {string[]} Hosts
 * @property {string[]} ProbePaths
 * @property {string} Protocol
 * @property {boolean} WaitingPage
 * @property {boolean} WakeOnEvent
 * @property {boolean} WakeOnAnyCall
 * @property {string | null} Mcp
 * @property {boolean} OpenApi
 * @property {{Topic: string, ConsumerGroupId: string}[]} Kafka
 */
/**
 * @typedef {object} Func
 * @property {string} Name
 * @property {"Asleep" | "Starting" | "Running" | "Stopping" | "Failing"} State
 * @property {number} NumberReady
 * @property {number} NumberRequested
 * @property {string} PodType
 * @property {string} Visibility
 * @property {string} Trust
 * @property {number} ReplicasMin
 * @property {number} ReplicasAtStart
 * @property {number} TimeoutSecondBeforeSetReplicasMin
 * @property {number} NumberParallelRequest
 * @property {number} NumberParallelRequestPerPod
 * @property {Record<string, string | null> | null} Resources
 * @property {{TimeZoneID: string, Default: {WakeUp: string[], ScaleDownTimeout: {Time: string, Value: number}[]}} | null} Schedule
 * @property {{ReplicaMax: number | null} | null} Scale
 * @property {{DefaultAsync: Retry}} Retry
 * @property {{Name: string, Visibility: number}[]} SubscribeEvents
 * @property {{Path: string, Visibility: number}[]} PathsStartWithVisibility
 * @property {string[]} DependsOn
 * @property {{Name: string, Status: string, Ready: boolean, Ip: string | null}[]} Pods
 * @property {string | null} Error
 * @property {string | null} Failure
 * @property {string | null} WaitsFor
 * @property {string[]} Ignored
 * @property {{TimestampMs: number, DurationMs: number}[]} ColdStarts
 * @property {Settings | null} Settings
 */
/** @typedef {{Name: string, Length: number, Ready: number, Running: number, Waiting: number, Failed: number, OldestSeconds: number | null, Paused: boolean}} Queue */
/** @typedef {{Id: string, Schedule: string, TimeZone?: string | null, NextExecutionTimestamp: number | null}} Schedule */
/**
 * @typedef {object} Job
 * @property {string} Name
 * @property {string} Visibility
 * @property {string | null} Image
 * @property {string[] | null} ImagesWhitelist
 * @property {number} NumberParallelJob
 * @property {string[] | null} DependsOn
 * @property {Schedule[]} Schedules
 * @property {{Status: string, ElementId: string}[]} RunningJobs
 */
/** @typedef {{Name: string, Count: number, Errors: number, P50Ms: number | null, P99Ms: number | null, Open: number, Waiting: number}} Calls */
/** @typedef {{Source: string, Target: string, Kind: string, Count: number}} Traffic */
/**
 * @typedef {object} Frame
 * @property {Func[]} Functions
 * @property {string[]} [RemovedFunctions]
 * @property {Queue[]} Queues
 * @property {string[]} [RemovedQueues]
 * @property {Job[] | null} Jobs
 * @property {{Name: string, Status: string}[]} SlimFaasNodes
 * @property {string | null} FrontMessage
 * @property {number} TimestampMs
 * @property {number} IntervalMs
 * @property {Calls[]} Calls
 * @property {Traffic[]} Traffic
 * @property {{Internal: boolean, Admin: boolean}} Caller
 * @property {{Node: string, Version: string, Local: boolean}} Gateway
 */

/** A network that drops everything ends no connection, so silence has to count as its loss. */
const SILENCE_MS = 10_000;

/**
 * The whole state, and then its changes, until the connection ends.
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Frame>}
 */
export async function* frames(signal) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), SILENCE_MS);
  try {
    const answer = await request(
      "status-functions-stream?changes=true&activity=false",
      { signal: AbortSignal.any([signal, silence.signal]) },
    );
    let rest = "";
    for await (const piece of pieces(answer)) {
      const events = (rest + piece).split("\n\n");
      rest = events.pop() ?? "";
      for (const event of events) {
        const data = event.match(/^event: (?:state|changes)\ndata: (.*)/s);
        if (!data) continue;
        /** @type {Frame} */
        const frame = JSON.parse(data[1]);
        clearTimeout(timer);
        timer = setTimeout(
          () => silence.abort(),
          SILENCE_MS + frame.IntervalMs,
        );
        yield frame;
      }
    }
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}
