// Greets by name: GET /<name>.
import { createServer } from "node:http";

/**
 * @param {string} path A slash and a name, as in a URL.
 * @returns {Promise<string>}
 */
async function greet(path) {
  const name = decodeURIComponent(path.slice(1)) || "stranger";
  const url = `${process.env.VISITS_URL}/${encodeURIComponent(name)}`;
  const visits = await fetch(url, { method: "POST" });
  if (!visits.ok) {
    throw new Error(`visits answered ${visits.status}`);
  }
  return `Hello, ${name}. This is visit ${await visits.text()}.\n`;
}

const server = createServer(async (request, response) => {
  const [path] = (request.url ?? "/").split("?");
  response.setHeader("Content-Type", "text/plain; charset=utf-8");
  if (path === "/health") {
    response.end();
  } else if (path === "/shutdown" && request.method === "POST") {
    console.log("Goodbye.");
    response.end(() => process.exit());
  } else {
    try {
      response.end(await greet(path));
    } catch (error) {
      response.writeHead(error instanceof URIError ? 400 : 502);
      response.end(`${error}\n`);
    }
  }
});

server.listen(Number(process.env.PORT), "127.0.0.1");
