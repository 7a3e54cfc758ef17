// What states and waits mean, and what to do about a failure.

import { isTenant } from './session.js';

/** A tenant has no config, so the way out that an error names there is left off. */
export const plainly = (text) => (isTenant ? text.replace(/;[^;]*allow_networks.*$/s, '') : text);

/** Label, tone, explanation. */
export const WAITS = {
  paused: ['Paused', 'info', 'An operator paused it. Expiry goes on.'],
  moving: ['Moving', 'info', 'Its jobs are between Directors, and go on as soon as one has them.'],
  'unknown-destination': ['Unknown destination', 'bad', 'Neither the config nor its source has a destination of this name.'],
  catalog: ['Catalog', 'bad', "The Director cannot read or decrypt its source's destinations."],
  'retry-after': ['Retry-After', 'warn', 'The endpoint asked for a break.'],
  'rate-limit': ['Rate limit', 'plain', 'A configured rate limit paces it.'],
  throttled: ['Throttled', 'warn', 'It keeps to the rate that it learned from 429 replies.'],
  'max-concurrency': ['Max concurrency', 'plain', "The destination's max_concurrency is in use."],
  concurrency: ['Concurrency', 'plain', 'As many attempts are open as the endpoint has shown that it takes.'],
  'slow-endpoint': ['Slow endpoint', 'warn', 'Its attempts hang, and the slots for such queues are taken.'],
  'retry-budget': ['Retry budget', 'warn', 'Retries are rationed while the endpoint fails.'],
  backoff: ['Backoff', 'warn', 'Its jobs have failed, and their next attempts are not due yet.'],
  batch: ['Batch', 'plain', 'Its jobs wait for more to fill their batch, up to max_wait.'],
  'earlier-job': ['Earlier job', 'plain', 'Its jobs wait for earlier ones with the same order key.'],
};

/** The states of jobs, processes, JobDBs, destinations and replays that are not `plain`. */
export const TONES = {
  executing: 'info', 'awaiting-retry': 'warn', succeeded: 'good', archiving: 'warn', discarded: 'bad', archived: 'bad',
  starting: 'info', recovering: 'info', ready: 'good', stalled: 'bad', stopping: 'warn', unreachable: 'bad',
  active: 'good', draining: 'warn', retiring: 'warn', ownerless: 'bad', unreadable: 'bad',
  failing: 'bad', degraded: 'warn', healthy: 'good', disabled: 'warn',
  reporting: 'good', silent: 'bad', running: 'info', done: 'good', failed: 'bad',
};

export const JOB_STATES = [
  'awaiting-scheduling', 'executing', 'awaiting-retry', 'succeeded', 'archiving', 'discarded', 'archived',
];

export const GIVEN_UP = ['archiving', 'discarded', 'archived'];

export const REASONS = {
  refused: 'The endpoint refused it, so it is not retried.',
  blocked: 'Its endpoint is not allowed.',
  expired: 'It expired before it could be delivered.',
  exhausted: 'It used up its max_attempts.',
  overflow: 'The Director was full, and this was its longest queue.',
  cancelled: 'An operator cancelled it.',
  disabled: "Its source's destination was disabled or removed.",
  unmatched: "None of its source's destinations takes its type. That is no failure.",
};

/** As `--reason` takes them. What was cancelled, or wanted by nobody, is not to be sent again along with what failed. */
export const FAILURES = Object.keys(REASONS).filter((reason) => !['cancelled', 'unmatched'].includes(reason)).join(',');

export function advice({ waiting, health, last_error: last }) {
  if (waiting === 'unknown-destination') return "Add it to the config file, or on its source's page. Its jobs then go out.";
  if (waiting === 'catalog') return 'Check that the catalog is up, and that catalog.keys has the key that encrypted it. Its jobs then go out.';
  if (!['failing', 'degraded'].includes(health) || !last) return null;
  if (last.status === 401 || last.status === 403) {
    return "Its credentials are refused. Pause it, fix them on its source's page or in the config file (no restart is needed), run centrifuge check, resume, and replay what was discarded.";
  }
  if (last.status === 429) return 'It is being throttled, and Centrifuge slows down by itself. A rate_limit would avoid the 429s.';
  if (last.status && last.status < 500 && last.status !== 408) {
    return 'Jobs that get this reply are discarded, unless it is in retry_statuses. Fix the cause, then replay them.';
  }
  if (last.error.includes('allow_networks')) return 'Its jobs are discarded. If the address is meant, allow it and replay them.';
  return 'Its jobs are retried until they expire, and go out by themselves once it recovers. Replay any that expired.';
}
