// The start of an answer, shown as text whatever type it claims.

import { h } from "./dom.mjs";
import { bytes, duration } from "./format.mjs";
import { httpStatus } from "./parts.mjs";

/** @typedef {{status: number, headers: [string, string][], size: string, text: string, note?: string}} Preview */

const TEXT_BYTES = 64 << 10;
const BINARY_BYTES = 512;
/** An answer that never ends, such as a stream of events, is shown as far as it came. */
const READ_MS = 5000;

/**
 * @param {Response} answer
 * @returns {Promise<Preview>}
 */
export async function preview(answer) {
  const reader = answer.body?.getReader();
  const chunks = [];
  let [length, isCut] = [0, false];
  const cut = () => {
    isCut = true;
    reader?.cancel();
  };
  const timer = setTimeout(cut, READ_MS);
  while (reader && !isCut) {
    const { value } = await reader.read();
    if (!value) break;
    chunks.push(value);
    length += value.length;
    if (length > TEXT_BYTES) cut();
  }
  clearTimeout(timer);
  const start = new Blob(chunks).slice(0, TEXT_BYTES);
  const data = new Uint8Array(await start.arrayBuffer());
  const stated = Number(answer.headers.get("content-length"));
  return {
    status: answer.status,
    headers: [...answer.headers],
    size:
      isCut && !stated
        ? `at least ${bytes(length)}`
        : bytes(isCut ? stated : length),
    ...decode(data, isCut),
  };
}

/**
 * @param {Uint8Array} data
 * @param {boolean} isCut
 */
function decode(data, isCut) {
  const text = new TextDecoder().decode(data, { stream: isCut });
  if (!text.includes("\0") && !text.includes("\ufffd")) {
    const note = `Only the first ${bytes(data.length)} is shown.`;
    return isCut ? { text, note } : { text };
  }
  const start = data.subarray(0, BINARY_BYTES);
  const digits = Array.from(start, (it) => it.toString(16).padStart(2, "0"));
  return {
    text: digits.join(" ").replace(/(.{47}) /g, "$1\n"),
    note: `Not text: the first ${bytes(start.length)}, in hexadecimal.`,
  };
}

/**
 * @param {string} label
 * @param {string} text
 */
export const textBlock = (label, text) =>
  h("pre", { tabindex: 0, role: "region", "aria-label": label }, text);

/**
 * @param {Preview} shown
 * @param {string} label
 */
export const bodyView = ({ text, note }, label) => [
  text ? textBlock(label, text) : h("p.dim", {}, "The body is empty."),
  note && h("p.dim", {}, note),
];

/**
 * @param {Preview} shown
 * @param {number} [milliseconds]
 */
export function answerView(shown, milliseconds) {
  const lines = shown.headers.map((it) => it.join(": ")).join("\n");
  const took = milliseconds === undefined ? "" : `${duration(milliseconds)} · `;
  return h(
    "div.stack",
    {},
    h(
      "details",
      {},
      h(
        "summary",
        {},
        httpStatus(shown.status),
        h("span.dim", {}, ` · ${took}${shown.size} · headers`),
      ),
      textBlock("Headers of the answer", lines),
    ),
    bodyView(shown, "Answer"),
  );
}
