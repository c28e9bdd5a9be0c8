// A forgotten tab must not keep starting a function that cannot start.
const giveUpAt = Date.now() + 10 * 60 * 1000;

/** @param {string} text */
function say(text) {
  document.getElementById("status")?.replaceChildren(text);
}

/**
 * The gateway holds this request until a replica is ready.
 * @returns {Promise<boolean>} false while it, or a proxy before it, says to try later
 */
async function isAnswered() {
  const request = { method: "OPTIONS", headers: { "SlimGate-Wait": "ready" } };
  const answer = await fetch(location.href, request).catch(() => undefined);
  return answer !== undefined && answer.status !== 429 && answer.status < 500;
}

async function reloadWhenReady() {
  while (Date.now() < giveUpAt) {
    if (await isAnswered()) return location.reload();
    say("This is taking longer than usual. Still trying.");
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
  document.getElementById("spinner")?.remove();
  say("This site did not start. Reload the page to try again.");
}

await reloadWhenReady();
