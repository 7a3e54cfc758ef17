// Where is this event?

import { get } from '../api.js';
import { h } from '../dom.js';
import { counted, moment, now } from '../format.js';
import { PAGE, badge, card, heading, httpStatus, link, name, number, replayCard, table, when } from '../parts.js';
import { refine } from '../route.js';
import { FAILURES, JOB_STATES } from '../words.js';

/** A search may read whole JobDBs, so it runs when asked and is not refreshed. */
export const costly = true;
/** Requests made in a row while the API finds nothing and has more to read. */
const ROUNDS = 5;
const REASONS_OF = { discarded: ['refused', 'blocked'], archived: ['expired', 'exhausted', 'overflow', 'cancelled'] };

export async function load({ source, destination, state, idempotency_key: key, after }) {
  let page = { jobs: [], next: after };
  const unanswered = [];
  for (let round = 0; round === 0 || (round < ROUNDS && page.next && page.jobs.length === 0); round++) {
    page = await get('jobs', { source, destination, state, idempotency_key: key, after: page.next, limit: PAGE });
    unanswered.push(...page.unanswered);
  }
  return { page: { ...page, unanswered, at: new Date(now()).toISOString() } };
}

function filters(params) {
  const field = (label, key) => h('label', h('span', label), h('input', { name: key, value: params[key], autocomplete: 'off', spellcheck: 'false' }));
  const onsubmit = (event) => {
    event.preventDefault();
    refine({ ...Object.fromEntries(new FormData(event.target)), after: null });
  };
  const states = [h('option', { value: '' }, 'any'), JOB_STATES.map((state) => h('option', { value: state }, state))];
  return h('form.filters', { onsubmit }, field('Source', 'source'), field('Destination', 'destination'),
    h('label', h('span', 'State'), h('select', { name: 'state', value: params.state ?? '' }, states)),
    field('Idempotency key', 'idempotency_key'), h('button.primary', 'Search'));
}

function outcome({ status, error, reason }) {
  const text = [reason, error].filter(Boolean).join(': ');
  return status || text ? h('span.error', { title: text }, httpStatus(status), h('bdi.clipped', text)) : null;
}

const COLUMNS = [
  ['Job', ({ id }) => link('job', { id }, h('code', id))],
  ['Key', (job) => (job.idempotency_key === job.id ? null : name(job.idempotency_key))],
  ['Source', ({ source }) => link('queues', { source }, name(source))],
  ['Destination', ({ destination }) => link('queues', { destination }, name(destination))],
  ['State', (job) => badge(job.state)],
  ['Attempts', (job) => number(job.attempts), 'number'],
  ['Accepted', (job) => when(job.created_at), 'number'],
  ['Outcome', outcome, 'wide'],
];

/** Replay has no filter for a key, so such a search replays the jobs that it found. */
function replay({ source, destination, state, idempotency_key: key }, jobs) {
  if (key) {
    const givenUp = jobs.filter((job) => job.reason);
    const [first] = givenUp.map((job) => job.created_at).sort();
    return givenUp.length > 0 && replayCard([...givenUp.map((job) => ['id', job.id]), ['since', first]]);
  }
  const reasons = (state ? REASONS_OF[state] ?? [] : [FAILURES]).map((reason) => ['reason', reason]);
  return reasons.length > 0 && replayCard([['source', source], ['destination', destination], ...reasons, ['since', '24h']]);
}

export function draw({ page }, params) {
  const whenEmpty = page.next
    ? 'No match so far. Older jobs have not been searched yet.'
    : 'No job matches. A finished job is kept only until its JobDB is cycled; one that was given up is then in the archive.';
  const pager = (page.next || params.after) && h('div.pager',
    params.after && h('button', { onclick: () => refine({ after: null }) }, 'Newest'),
    page.next && h('button', { onclick: () => refine({ after: page.next }) }, 'Older'));
  return [
    heading('Jobs', h('span', { title: moment(page.at) }, `${counted(page.jobs.length, 'job')}, newest first, searched `, when(page.at))),
    card(null, null, filters(params), table(COLUMNS, page.jobs, (job) => job.id, whenEmpty), pager),
    replay(params, page.jobs),
  ];
}
