// Calls to the operator API. Paths are relative, so the dashboard also works under a proxy's prefix.

import { queryString } from './route.js';
import { isTenant, token } from './session.js';
import { plainly } from './words.js';

export const NO_ANSWER = `${isTenant ? 'the service' : 'Centrifuge'} does not answer`;
/** Longer than the API itself waits. Counts and actions may take most of a minute. */
const [QUICK, SLOW] = [20_000, 60_000];

export class ApiError extends Error {
  /** `status` is 0 when Centrifuge itself gave no reply. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const get = (path, query = {}) => call('GET', `v1/${path}${queryString(query)}`, path === 'stats' ? SLOW : QUICK);
export const post = (path, body) => call('POST', `v1/${path}`, SLOW, JSON.stringify(body));
export const put = (path, body) => call('PUT', `v1/${path}`, SLOW, JSON.stringify(body));
export const patch = (path, body) => call('PATCH', `v1/${path}`, SLOW, JSON.stringify(body));
export const remove = (path) => call('DELETE', `v1/${path}`, SLOW);

async function call(method, url, timeout, body) {
  const headers = token() === null ? {} : { authorization: `Bearer ${token()}` };
  const silence = (cause) => new ApiError(0, isTenant ? NO_ANSWER : `${NO_ANSWER} (${cause})`);
  const reply = await fetch(url, { method, headers, body, signal: AbortSignal.timeout(timeout) })
    .catch((error) => Promise.reject(silence(error.message)));
  // A proxy in between may answer in its place, and not with JSON.
  const content = await reply.json().catch(() => null);
  if (reply.ok && content) return content;
  if (content?.detail) throw new ApiError(reply.status, plainly(content.detail));
  throw silence(`something in its place answered ${reply.status}`);
}
