// The function behind the dashboard's tests.

import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";

const name = { type: "string", description: "<b>Who</b> is greeted" };
const schema = { type: "object", properties: { name }, required: ["name"] };
const document = {
  openapi: "3.1.0",
  info: { title: "Shop", version: "1" },
  paths: {
    "/greet": {
      post: {
        operationId: "greet",
        summary: "Says hello",
        requestBody: {
          required: true,
          content: { "application/json": { schema } },
        },
        responses: { 200: { description: "A greeting" } },
      },
    },
  },
};

const routes = {
  "/health": () => [200],
  "/openapi.json": () => [200, JSON.stringify(document)],
  "/greet": async (request) => [200, `Hello, ${(await json(request)).name}`],
  "/second-time": ({ headers }) =>
    headers["slimfaas-try-number"] === "1" ? [422, "not yet"] : [200, "done"],
  "/echo": async (request) => {
    const body = await text(request);
    console.log(`echoed ${body}`);
    return [200, body, { "content-type": "text/html" }];
  },
  "/away": () => [307, "", { location: "/data/sets/planted" }],
  "/page": () => [200, "<title>Shop</title>", { "content-type": "text/html" }],
  "/worker.js": () => [
    200,
    "",
    { "content-type": "text/javascript", "service-worker-allowed": "/" },
  ],
};

createServer(async (request, response) => {
  const [status, body, headers] = (await routes[request.url]?.(request)) ?? [
    404,
  ];
  response.writeHead(status, headers).end(body);
}).listen(process.env.PORT, "127.0.0.1");
