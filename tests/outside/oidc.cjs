// oidc-provider with the client-credentials grant, and a resource server that wants its tokens.
// CommonJS, because only `require` finds packages outside the checkout.

const { createPrivateKey, createPublicKey } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { createServer } = require("node:http");
const { parseArgs } = require("node:util");
const { jwtVerify } = require("jose");
const { Provider } = require("oidc-provider");

const AUDIENCE = "centrifuge-test";
const SCOPE = "read write";
const SECRET = "s3cret +/:%&=value";

const { values: options } = parseArgs({
  options: { key: { type: "string" }, "token-seconds": { type: "string" }, port: { type: "string", default: "0" } },
});
const tokenSeconds = Number(options["token-seconds"]);
if (!options.key || !(tokenSeconds > 0)) throw new Error("--key and --token-seconds are required");
const privateKey = createPrivateKey(readFileSync(options.key));
const publicKey = createPublicKey(privateKey);

// Standard output is for the one line below, and oidc-provider has notices.
console.info = console.error;

const counts = { token_requests: 0, most_at_once: 0, unauthorized: 0 };
/** @type {Set<unknown>} */
const accepted = new Set();
/** The ids of tokens issued since the last revocation, if there was one. @type {Set<unknown> | undefined} */
let unrevoked;
let atOnce = 0;
let down = false;

/**
 * @param {string} id
 * @param {string} secret
 * @param {import("oidc-provider").ClientAuthMethod} method
 * @returns {import("oidc-provider").ClientMetadata}
 */
function client(id, secret, method) {
  return {
    client_id: id,
    client_secret: secret,
    token_endpoint_auth_method: method,
    grant_types: ["client_credentials"],
    response_types: [],
    redirect_uris: [],
    scope: SCOPE,
  };
}

/** @param {string} issuer */
function provider(issuer) {
  return new Provider(issuer, {
    clients: [
      client("centrifuge", SECRET, "client_secret_basic"),
      client("centrifuge-post", SECRET, "client_secret_post"),
      client("kafka", "kafka-secret", "client_secret_basic"),
    ],
    jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: "stack", use: "sig", alg: "RS256" }] },
    scopes: SCOPE.split(" "),
    ttl: { ClientCredentials: tokenSeconds },
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        defaultResource: () => `urn:${AUDIENCE}`,
        getResourceServerInfo: () => ({ audience: AUDIENCE, scope: SCOPE, accessTokenFormat: "jwt" }),
      },
    },
  }).on("client_credentials.issued", (token) => unrevoked?.add(token.jti));
}

/** @param {import("node:http").IncomingMessage} request */
async function isAuthorized(request) {
  const token = /^Bearer (.+)$/i.exec(request.headers.authorization ?? "")?.[1] ?? "";
  const verified = await jwtVerify(token, publicKey, { audience: AUDIENCE, algorithms: ["RS256"] }).catch(() => null);
  return verified !== null && (unrevoked?.has(verified.payload.jti) ?? true);
}

/**
 * @param {ReturnType<Provider["callback"]>} oidc
 * @param {import("node:http").IncomingMessage} request
 * @param {import("node:http").ServerResponse} response
 */
async function answer(oidc, request, response) {
  /** @type {(status: number, body?: object) => unknown} */
  const reply = (status, body = {}) =>
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  const path = (request.url ?? "").split("?")[0];

  if (path === "/api" || path.startsWith("/api/")) {
    if (await isAuthorized(request)) {
      if (request.headers["idempotency-key"]) accepted.add(request.headers["idempotency-key"]);
      return reply(200);
    }
    counts.unauthorized++;
    response.setHeader("www-authenticate", 'Bearer error="invalid_token"');
    return reply(401, { error: "invalid_token" });
  }
  switch (`${request.method} ${path}`) {
    case "GET /stats":
      return reply(200, { ...counts, accepted: accepted.size });
    case "POST /test/down":
    case "POST /test/up":
      down = path === "/test/down";
      return reply(200);
    case "POST /test/revoke":
      unrevoked = new Set();
      return reply(200);
    case "POST /token":
      counts.token_requests++;
      counts.most_at_once = Math.max(counts.most_at_once, ++atOnce);
      response.on("close", () => atOnce--);
      if (down) return reply(503, { error: "temporarily_unavailable" });
  }
  return oidc(request, response);
}

const server = createServer({ keepAliveTimeout: 120_000 }).listen(Number(options.port), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const origin = `http://127.0.0.1:${port}`;
  const oidc = provider(origin).callback();
  server.on("request", (request, response) => answer(oidc, request, response));
  console.log(JSON.stringify({ token_url: `${origin}/token`, api_url: `${origin}/api`, stats_url: `${origin}/stats` }));
});
process.stdin.on("end", () => process.exit(0)).resume();
