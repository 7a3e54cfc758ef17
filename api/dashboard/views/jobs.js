// Where is this event?

import { get } from '../api.js';
import { h } from '../dom.js';
import { counted, isId, moment, now, sentence } from '../format.js';
import { badge, card, destinationLink, heading, httpStatus, link, name, number, table, when } from '../parts.js';
import { replayCard } from '../replay.js';
import { href, refine } from '../route.js';
import { searchJobs, searchPager } from '../search.js';
import { FAILURES, JOB_STATES } from '../words.js';

/** A search may read whole JobDBs and the history, so it runs when asked and is not refreshed. */
export const costly = true;
export const searching = {};
const REASONS_OF = { discarded: ['refused', 'blocked'], archived: ['expired', 'exhausted', 'overflow', 'cancelled', 'disabled'] };
const REPLAYED = { succeeded: 'then delivered', discarded: 'replay discarded', archived: 'replay archived' };

export async function load({ source, destination, state, idempotency_key: key, order_key: orderKey, since, until, after }) {
  let page;
  try {
    page = await searchJobs({ source, destination, state, idempotency_key: key, order_key: orderKey, since, until }, after);
  } catch (error) {
    if (![400, 503].includes(error.status)) throw error;
    return { refusal: error.message };
  }
  // `/` leads to the key's field here, and an id may be pasted there.
  if (page.jobs.length === 0 && !after && isId(key?.trim()) && await get(`jobs/${key.trim()}`).catch(() => null)) {
    location.replace(href('job', { id: key.trim() }));
  }
  return { page: { ...page, at: new Date(now()).toISOString() } };
}

function filters(params) {
  const field = (label, key, placeholder, tag = 'input') =>
    h('label', h('span', label), h(tag, { name: key, value: params[key], placeholder, autocomplete: 'off', spellcheck: 'false' }));
  const onsubmit = (event) => {
    event.preventDefault();
    // Spaces come with pasting. A name that a link has put here is exact.
    const typed = [...new FormData(event.target)].map(([key, text]) => [key, text === params[key] ? text : text.trim()]);
    refine({ ...Object.fromEntries(typed), after: null });
  };
  const states = [h('option', { value: '' }, 'any'), JOB_STATES.map((state) => h('option', { value: state }, state))];
  return h('form.filters', { onsubmit }, field('Idempotency key', 'idempotency_key', null, 'input.search'), field('Source', 'source'), field('Destination', 'destination'),
    field('Order key', 'order_key'),
    h('label', h('span', 'State'), h('select', { name: 'state', value: JOB_STATES.includes(params.state) ? params.state : '' }, states)),
    field('Since', 'since', '7d, or a date in UTC'), field('Until', 'until'), h('button.primary', 'Search'));
}

function outcome({ status, error, reason, reply }) {
  const text = [reason, reply ?? error].filter(Boolean).join(': ');
  return status || text ? h('span.error', { title: text }, httpStatus(status), h('bdi.clipped', text)) : null;
}

const COLUMNS = [
  ['Job', ({ id }) => link('job', { id }, h('code', id))],
  ['Key', (job) => (job.idempotency_key === job.id ? null : name(job.idempotency_key))],
  ['Source', ({ source }) => link('queues', { source }, name(source))],
  ['Destination', ({ destination }) => destinationLink(destination)],
  ['State', (job) => h('span', badge(job.state), job.replayed && h('span.muted', ` ${REPLAYED[job.replayed] ?? 'being replayed'}`))],
  ['Attempts', (job) => number(job.attempts), 'number'],
  ['Accepted', (job) => when(job.created_at), 'number'],
  ['Outcome', outcome, 'wide'],
];

function columns(jobs) {
  const orderKey = ({ source, destination, order_key: key }) => key && link('jobs', { source, destination, order_key: key }, name(key));
  return jobs.some((job) => job.order_key) ? COLUMNS.toSpliced(2, 0, ['Order key', orderKey]) : COLUMNS;
}

function replay({ source, destination, state, idempotency_key: key, order_key: orderKey, since, until }, jobs) {
  if (key) {
    const [first] = jobs.filter((job) => job.reason).map((job) => job.created_at).sort();
    const isDone = jobs.some((job) => job.state === 'succeeded' && job.created_at > first);
    return (first || jobs.length === 0) && !isDone && replayCard({ source, destination, idempotency_key: key.trim(), since: first });
  }
  const reason = state ? REASONS_OF[state] : FAILURES;
  return reason && replayCard({ source, destination, order_key: orderKey, reason, since: since || '24h', until });
}

function whenEmpty({ next, history_since: since, retain_seconds: retain }, { state }) {
  if (next) return 'No match so far. Older jobs have not been searched yet.';
  if (state && state !== 'succeeded' && !REASONS_OF[state]) return 'No job matches.';
  if (since) return `No job matches. The history goes back to ${moment(since)}.`;
  return `No job matches. ${retain > 0 ? 'The history is empty.' : 'No history is kept, so a finished job is known only until its JobDB is cycled.'}`;
}

export function draw({ page, refusal }, params) {
  if (!page) return [heading('Jobs', refusal ? 'No answer' : 'Searching…'), card(null, null, filters(params), h('p.empty', refusal ? `${sentence(refusal)}.` : 'Searching…'))];
  return [
    heading('Jobs', h('span', { title: moment(page.at) }, `${counted(page.jobs.length, 'job')}, newest first, searched `, when(page.at))),
    card(null, null, filters(params), table(columns(page.jobs), page.jobs, (job) => job.id, whenEmpty(page, params)), searchPager(page, params)),
    replay(params, page.jobs),
  ];
}
