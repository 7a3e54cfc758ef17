// Loads the view that the address names, draws it, and keeps it fresh.
//
// A view has `load(params)`, which resolves to an object of API replies, and `draw(replies, params, status)`.

import { ApiError, get } from './api.js';
import { h, render } from './dom.js';
import { sentence, setServerTime } from './format.js';
import { notice } from './parts.js';
import { currentRoute } from './route.js';
import { tokenPrompt, topBar, warnings } from './shell.js';
import * as destinations from './views/destinations.js';
import * as fleet from './views/fleet.js';
import * as job from './views/job.js';
import * as jobs from './views/jobs.js';
import * as overview from './views/overview.js';
import * as queues from './views/queues.js';

const VIEWS = new Map(Object.entries({ overview, destinations, queues, jobs, job, fleet }));
const REFRESH = 2_000;
const main = document.getElementById('main');

const state = { name: 'overview', params: {}, status: null, replies: null, error: null };
let round = 0;
let timer;

function draw() {
  const { name, params, status, replies, error } = state;
  const view = VIEWS.get(name);
  document.title = `${sentence(name)} · Centrifuge`;
  render(document.getElementById('top'), topBar(name === 'job' ? 'jobs' : name, status, ![0, 401].includes(error?.status)));
  if (error?.status === 401) return render(main, tokenPrompt());
  const stale = replies && '. This is what it showed last.';
  return render(main,
    h('div.notices', error && notice('bad', sentence(error.message), stale), warnings(status, Object.values(replies ?? {}))),
    h('div.view', { key: name }, replies && status ? view.draw(replies, params, status) : !error && h('p.empty', 'Loading…')));
}

async function load(routine) {
  clearTimeout(timer);
  const mine = ++round;
  const { view: wanted, params } = currentRoute();
  const name = VIEWS.has(wanted) ? wanted : 'overview';
  if (name !== state.name) {
    Object.assign(state, { name, replies: null, error: null });
    draw();
  }
  const view = VIEWS.get(name);
  // Replies for other filters must not pass for these.
  const same = JSON.stringify(params) === JSON.stringify(state.params);
  const keep = routine && view.costly && same && state.replies;
  const [status, replies] = await Promise.allSettled([get('status'), keep || view.load(params)]);
  if (mine !== round) return;

  if (status.value) setServerTime((state.status = status.value).at);
  if (replies.value || !same) state.replies = replies.value;
  Object.assign(state, { params, error: status.reason ?? replies.reason });
  if (state.error?.status !== 401) timer = setTimeout(() => document.hidden || load(true), REFRESH);
  draw();
  document.getElementById('token')?.focus();
  if (state.error && !(state.error instanceof ApiError)) throw state.error;
}

addEventListener('hashchange', () => {
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
  load(false);
});
addEventListener('centrifuge:reload', () => load(false));
addEventListener('centrifuge:redraw', draw);
document.addEventListener('visibilitychange', () => document.hidden || load(true));
draw();
load(false);
