// Calls to the operator API. Paths are relative, so the dashboard also works under a proxy's prefix.

import { queryString } from './route.js';

const TOKEN = 'centrifuge.token';
/** Longer than the API waits for a frozen Director. */
const TIMEOUT = { GET: 20_000, POST: 60_000 };

export class ApiError extends Error {
  /** `status` is 0 when there was no reply. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export const get = (path, query = {}) => call('GET', `v1/${path}${queryString(query)}`);
export const post = (path, body) => call('POST', `v1/${path}`, JSON.stringify(body));

async function call(method, url, body) {
  const headers = hasToken() ? { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const reply = await fetch(url, { method, headers, body, signal: AbortSignal.timeout(TIMEOUT[method]) })
    .catch((error) => Promise.reject(new ApiError(0, `Centrifuge does not answer (${error.message})`)));
  if (reply.ok) return reply.json();
  // A proxy in between may answer with something that is no problem document.
  const problem = await reply.json().catch(() => ({}));
  throw new ApiError(reply.status, problem.detail ?? `the API answered ${reply.status}`);
}
