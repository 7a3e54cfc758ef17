// What was sent to me, and what failed?

import { h } from '../dom.js';
import { listPairs } from '../pairs/api.js';
import { card, heading, httpStatus, link, name, number, table, when } from '../parts.js';
import { refine, reload } from '../route.js';
import { searchJobs, searchPager } from '../search.js';
import { caller } from '../session.js';
import { plainly } from '../words.js';
import { resendButton } from './resend.js';
import { REASONS, resent, stateBadge } from './words.js';

/** A search may read much, so it runs when asked and is not refreshed. */
export const costly = true;
export const searching = {};
const STATES = [
  ['', 'Any'], ['succeeded', 'Delivered'], ['awaiting-scheduling', 'Waiting'], ['awaiting-retry', 'Retrying'],
  ['discarded', 'Failed: refused'], ['archived', 'Failed: gave up, or not sent'],
];

/** They stay in the filter while the next search runs. */
let endpoints = [];

export async function load({ destination, state, after }) {
  const [page, pairs] = await Promise.all([searchJobs({ destination, state }, after), listPairs(caller.source)]);
  endpoints = [...pairs.destinations.map((pair) => pair.name), ...Object.keys(pairs.open_destinations), ...page.jobs.map((job) => job.destination)];
  return { page };
}

function filters({ destination = '', state = '' }) {
  const select = (label, key, value, choices) => h('label', h('span', label),
    h('select', { name: key, value, onchange: ({ target }) => refine({ [key]: target.value, after: null }) },
      choices.map(([choice, text]) => h('option', { key: choice, value: choice }, text))));
  const names = [...new Set([...endpoints, destination])].filter(Boolean).sort();
  return h('div.filters', select('Endpoint', 'destination', destination, [['', 'Any'], ...names.map((one) => [one, one])]), select('State', 'state', state, STATES));
}

function reply({ status, error, reason, reply: body }) {
  const text = status ? body : (error && plainly(error)) || REASONS[reason];
  return status || text ? h('span.error', { title: text }, httpStatus(status), h('bdi.clipped', text)) : null;
}

const COLUMNS = [
  ['Event', (job) => link('delivery', { id: job.id }, h('code', job.idempotency_key))],
  ['Type', ({ type }) => (type ? name(type) : null)],
  ['Endpoint', ({ destination }) => (destination ? name(destination) : null)],
  ['State', (job) => h('span.line', stateBadge(job), job.replayed && h('span.muted', resent(job.replayed)[1]))],
  ['Attempts', (job) => number(job.attempts), 'number'],
  ['Created', (job) => when(job.created_at), 'number'],
  ['Reply', reply, 'wide'],
  ['Actions', (job) => resendButton(job, job.updated_at), 'end'],
];

function whenEmpty({ next }, { destination, state, after }) {
  if (next) return 'None so far. Choose Older to look further back.';
  return destination || state || after ? 'No delivery matches.' : 'Nothing has been sent lately.';
}

export function draw({ page }, params) {
  return [
    heading('Deliveries', 'Newest first. Open one to see its attempts and replies.', h('button', { 'data-action': 'refresh', onclick: reload }, 'Refresh')),
    card(null, null, filters(params),
      page ? [table(COLUMNS, page.jobs, (job) => job.id, whenEmpty(page, params)), searchPager(page, params)] : h('p.empty', 'Searching…')),
  ];
}
