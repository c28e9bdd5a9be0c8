// Requests to the gateway. Functions' pages share this origin, and with it every cookie and
// storage, so the admin token lives in this module's one variable and nowhere else.

const DEADLINE_MS = 30_000;

let token = "";

/** @param {string} given Empty to forget it. */
export function useToken(given) {
  token = given;
}

export const hasToken = () => token !== "";

/** An answer that is not a success. */
export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * A tag for paths and addresses, whose values stay one segment or parameter each.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} values
 */
export const path = (parts, ...values) =>
  String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/**
 * Gives any answer. The path is relative, so the page also works under a proxy's prefix.
 * @param {string} target
 * @param {RequestInit} [init]
 */
export async function send(target, init = {}) {
  const headers = new Headers(init.headers);
  if (token && !headers.has("authorization"))
    headers.set("authorization", `Bearer ${token}`);
  try {
    return await fetch(target, {
      ...init,
      headers,
      signal: init.signal ?? AbortSignal.timeout(DEADLINE_MS),
      cache: "no-store",
      // Or a function could send the token on to a route of its choice.
      redirect: "manual",
    });
  } catch (cause) {
    throw new Error("The gateway did not answer.", { cause });
  }
}

/**
 * Gives a successful answer, or throws the gateway's reason.
 * @param {string} target
 * @param {RequestInit} [init]
 */
export async function request(target, init) {
  const answer = await send(target, init);
  if (answer.ok) return answer;
  const body = await answer.json().catch(() => null);
  const said = body?.detail ?? body?.error?.message ?? body;
  throw new Refused(
    answer.status,
    typeof said === "string" ? said : `The gateway answered ${answer.status}.`,
  );
}

/**
 * @param {string} target
 * @param {RequestInit} [init]
 * @returns {Promise<any>}
 */
export const json = async (target, init) =>
  (await request(target, init)).json();

/** @param {string} target */
export const post = (target) => request(target, { method: "POST" });

/** @param {string} target */
export const remove = (target) => request(target, { method: "DELETE" });

/**
 * An answer's text, piece by piece as it comes.
 * @param {Response} answer
 */
export async function* pieces(answer) {
  const reader = answer.body?.pipeThrough(new TextDecoderStream()).getReader();
  while (reader) {
    const { value } = await reader.read();
    if (value === undefined) return;
    yield value;
  }
}

/** @param {unknown} error */
export const reason = (error) =>
  error instanceof Error ? error.message : String(error);
