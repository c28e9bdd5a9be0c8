// Numbers, sizes and times as short text.

export const NONE = "–";

const compact = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
});
const whole = new Intl.NumberFormat("en");
const stamp = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "long",
});

/** Less than this is the network's delay, and no error of the reader's clock. */
const LEAST_SKEW_MS = 3000;
let skew = 0;

/** @param {number} unixMilliseconds The gateway's time, just now. */
export function setClock(unixMilliseconds) {
  const difference = unixMilliseconds - Date.now();
  skew = Math.abs(difference) < LEAST_SKEW_MS ? 0 : difference;
}

/** The time by the gateway's clock, which the times that it gives are compared with. */
export const now = () => Date.now() + skew;

/** @param {number | null | undefined} value */
export const amount = (value) =>
  typeof value !== "number"
    ? NONE
    : Math.abs(value) >= 1000 && Math.abs(value) < 10_000
      ? count(Math.round(value))
      : compact.format(value);

/** @param {number} value */
export const count = (value) => whole.format(value);

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) =>
  `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.floor(Math.log2(Math.max(value, 1)) / 10);
  return `${Number((value / 1024 ** power).toFixed(1))} ${units[power]}`;
}

/** @param {number | null | undefined} milliseconds */
export function duration(milliseconds) {
  if (typeof milliseconds !== "number") return NONE;
  if (milliseconds < 10) return `${Number(milliseconds.toFixed(1))} ms`;
  if (milliseconds < 999.5) return `${Math.round(milliseconds)} ms`;
  if (milliseconds < 10_000)
    return `${Number((milliseconds / 1000).toFixed(1))} s`;
  return span(milliseconds / 1000);
}

/** @param {number} seconds */
export function span(seconds) {
  const total = Math.round(seconds);
  /** @type {[number, string][]} */
  const parts = [
    [Math.floor(total / 86_400), "d"],
    [Math.floor(total / 3600) % 24, "h"],
    [Math.floor(total / 60) % 60, "min"],
    [total % 60, "s"],
  ];
  const first = parts.findIndex(([value]) => value > 0);
  if (first < 0) return "0 s";
  const shown = parts.slice(first, first + 2).filter(([value]) => value > 0);
  return shown.map((part) => part.join(" ")).join(" ");
}

/** @param {number} seconds From now; below 0 for the past. */
export function relative(seconds) {
  if (Math.abs(seconds) < 1) return "now";
  return seconds < 0 ? `${span(-seconds)} ago` : `in ${span(seconds)}`;
}

/** @param {number} unixMilliseconds */
export const dateAndTime = (unixMilliseconds) => stamp.format(unixMilliseconds);

/**
 * Unix milliseconds for .NET ticks, of which -1 means none.
 * @param {number | null | undefined} ticks
 */
export const fromTicks = (ticks) =>
  ticks && ticks > 0 ? ticks / 10_000 - 62_135_596_800_000 : null;
