// What surrounds an operator's views: the top bar, the keys, warnings and the token prompt.

import { get } from './api.js';
import { h } from './dom.js';
import { isId, sentence, setServerTime } from './format.js';
import { controls, logo, skipButton } from './frame.js';
import { notice } from './parts.js';
import { href, reload } from './route.js';
import { caller, isSourceToken, linkFor, returnTenant, setCaller, setToken, token } from './session.js';
import * as destinations from './views/destinations.js';
import * as fleet from './views/fleet.js';
import * as job from './views/job.js';
import * as jobs from './views/jobs.js';
import * as overview from './views/overview.js';
import * as queues from './views/queues.js';
import * as source from './views/source.js';
import * as sources from './views/sources.js';

export const views = { overview, destinations, queues, jobs, job, fleet, sources, source };
export const title = 'Centrifuge';
export const refresh = 2_000;
const TABS = ['overview', 'destinations', 'queues', 'jobs', 'fleet', 'sources'];
const TAB_OF = { job: 'jobs', source: 'sources' };

export async function identify() {
  if (!caller) setCaller(await get('token'));
}

export async function loadStatus() {
  const status = await get('status');
  setServerTime(status.at);
  return status;
}

/** A key can look like an id, so anything may be either; the job's page offers the other search. */
function find(event) {
  event.preventDefault();
  const text = event.target.elements.find.value.trim();
  const target = isId(text) ? href('job', { id: text }) : href('jobs', { idempotency_key: text });
  if (text && target === location.hash) reload();
  else if (text) location.hash = target;
  event.target.reset();
}

addEventListener('keydown', (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest('dialog')) return;
  if (event.target.matches('input, select')) {
    if (event.key === 'Escape' && !event.target.value) document.getElementById('main').focus();
  } else if (event.key === '/') {
    event.preventDefault();
    (document.querySelector('main input.search') ?? document.getElementById('find')).focus();
  } else if (TABS[event.key - 1]) {
    location.hash = href(TABS[event.key - 1]);
  }
});

export function topBar(shown, status, link) {
  const current = TAB_OF[shown] ?? shown;
  const tab = (view, index) =>
    h('a', { href: href(view), 'aria-current': view === current && 'page', 'aria-keyshortcuts': index + 1, title: `Key: ${index + 1}` }, sentence(view));
  return [
    skipButton,
    h('a.brand', { href: href('overview') }, logo, title),
    status && status.cluster !== 'centrifuge' && h('span.cluster', { title: 'Cluster' }, status.cluster),
    h('nav', { 'aria-label': 'Views' }, TABS.map(tab)),
    h('form.find', { role: 'search', onsubmit: find },
      h('input', { id: 'find', type: 'search', placeholder: 'Job id or idempotency key', 'aria-label': 'Find a job by id or idempotency key', autocomplete: 'off' })),
    controls(link),
  ];
}

/** `replies` are the API's, any of which may lack a part of the fleet. */
export function warnings(status, replies) {
  const silent = new Map([status, ...replies].flatMap((reply) => reply?.unanswered ?? []).map(({ who, error }) => [who, error]));
  return [
    [...silent].map(([who, error]) => notice('warn', h('b', `${sentence(who)} did not answer,`), ` so this shows the rest: ${error}`)),
    status?.problems.map((problem) => notice('bad', sentence(problem))),
  ];
}

export function locked() {
  if (returnTenant()) return null;
  const onsubmit = (event) => {
    event.preventDefault();
    const text = event.target.elements.token.value.trim();
    event.target.reset();
    if (isSourceToken(text)) return location.replace(linkFor(text));
    setToken(text);
    return reload();
  };
  return h('form.card.prompt', { onsubmit },
    h('h1', 'Enter the API token'),
    h('p.muted', 'It is ', h('code', 'api.token'), ' or one of ', h('code', 'api.tokens'), ' in the config file. This tab keeps it until you sign out or close it.'),
    h('input', { id: 'token', type: 'password', 'aria-label': 'API token', required: true, pattern: '[ -~]+', autocomplete: 'current-password' }),
    token() !== null && h('p.notice.bad', { role: 'alert' }, 'That token was refused.'),
    h('button.primary', 'Open the dashboard'));
}
