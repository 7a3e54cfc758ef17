// What surrounds every view: the top bar, the keys, warnings and the token prompt.

import { forgetToken, hasToken, setToken } from './api.js';
import { h } from './dom.js';
import { isId, sentence } from './format.js';
import { notice } from './parts.js';
import { href, redraw, reload } from './route.js';

const TABS = ['overview', 'destinations', 'queues', 'jobs', 'fleet'];
const THEME = 'centrifuge.theme';
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(THEME) ?? '';

const otherTheme = () =>
  ((root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches) ? 'light' : 'dark');

function switchTheme() {
  root.dataset.theme = otherTheme();
  localStorage.setItem(THEME, root.dataset.theme);
  redraw();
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

/** Loading the page again also drops all that it has shown. */
function signOut() {
  forgetToken();
  location.reload();
}

const LINK_TONES = { live: 'good', waiting: 'warn', offline: 'bad' };

export function topBar(current, status, link) {
  const tab = (view, index) =>
    h('a', { href: href(view), 'aria-current': view === current && 'page', 'aria-keyshortcuts': index + 1, title: `Key: ${index + 1}` }, sentence(view));
  return [
    h('button.skip', { onclick: () => document.getElementById('main').focus() }, 'Skip to the content'),
    h('a.brand', { href: href('overview') }, h('img', { src: 'assets/logo.svg', alt: '', width: 24, height: 24 }), 'Centrifuge'),
    status && status.cluster !== 'centrifuge' && h('span.cluster', { title: 'Cluster' }, status.cluster),
    h('nav', { 'aria-label': 'Views' }, TABS.map(tab)),
    h('form.find', { role: 'search', onsubmit: find },
      h('input', { id: 'find', type: 'search', placeholder: 'Job id or idempotency key', 'aria-label': 'Find a job by id or idempotency key', autocomplete: 'off' })),
    h(`span.live.${LINK_TONES[link]}`, sentence(link)),
    hasToken() && status && h('button.quiet', { id: 'sign-out', onclick: signOut }, 'Sign out'),
    h('button.quiet.theme', { id: 'theme', onclick: switchTheme, 'aria-label': `Use the ${otherTheme()} theme`, title: `Use the ${otherTheme()} theme` },
      h('svg', { viewBox: '0 0 16 16', width: 16, height: 16 }, h('circle', { cx: 8, cy: 8, r: 6.25 }), h('path', { d: 'M8 2a6 6 0 0 1 0 12z' }))),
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

export function tokenPrompt() {
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(event.target.elements.token.value.trim());
    event.target.reset();
    reload();
  };
  return h('form.card.prompt', { onsubmit },
    h('h1', 'Enter the API token'),
    h('p.muted', 'It is ', h('code', 'api.token'), ' in the config file. This tab keeps it until you sign out or close it.'),
    h('input', { id: 'token', type: 'password', 'aria-label': 'API token', required: true, pattern: '[ -~]+', autocomplete: 'current-password' }),
    hasToken() && h('p.notice.bad', { role: 'alert' }, 'That token was refused.'),
    h('button.primary', 'Open the dashboard'));
}
