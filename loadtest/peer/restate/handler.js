// A Restate service that posts each Kafka record to an endpoint: `node handler.js PORT URL`.

import http from "node:http";
import http2 from "node:http2";
import process from "node:process";
import { urlToHttpOptions, URL } from "node:url";

import * as restate from "@restatedev/restate-sdk";

const [port, url] = process.argv.slice(2);
// `node:http` costs far less for a request than `fetch`.
const target = { ...urlToHttpOptions(new URL(url)), method: "POST", agent: new http.Agent({ keepAlive: true }) };

/**
 * Fails unless the endpoint answers with 2xx.
 *
 * @param {Uint8Array} body
 * @param {string} key The same on each attempt.
 * @returns {Promise<void>}
 */
function post(body, key) {
  return new Promise((resolve, reject) => {
    const request = http.request({ ...target, headers: { "idempotency-key": key } }, (response) => {
      const status = response.statusCode ?? 0;
      response.on("error", reject).resume();
      response.on("end", () => (status >= 200 && status < 300 ? resolve() : reject(new Error(`status ${status}`))));
    });
    request.on("error", reject).end(body);
  });
}

/**
 * Restate retries an invocation that fails, so `ctx.run` would add a journal entry and no guarantee.
 *
 * @param {restate.Context} context
 * @param {Uint8Array} body
 * @returns {Promise<void>}
 */
function deliver(context, body) {
  return post(body, context.request().id);
}

const webhooks = restate.service({
  name: "Webhooks",
  handlers: { deliver: restate.createServiceHandler({ input: restate.serde.binary }, deliver) },
});

// The SDK's own `serve` listens on every interface.
http2.createServer(restate.createEndpointHandler({ services: [webhooks] })).listen(Number(port), "127.0.0.1");
