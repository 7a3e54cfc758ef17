// Loads the view that the address names, draws it, and keeps it fresh.
//
// A view has `load(params)`, which resolves to an object of API replies, and `draw(replies, params, status)`.
// One that is `costly` is loaded only when asked, and is drawn with its `searching` meanwhile.
// The shell, which is an operator's or a tenant's, has the views and all that surrounds them.

import { ApiError, NO_ANSWER } from './api.js';
import { h, render } from './dom.js';
import { sentence } from './format.js';
import { notice } from './parts.js';
import { currentRoute } from './route.js';
import { isTenant, setCaller } from './session.js';

const shell = await import(isTenant ? './tenant/shell.js' : './shell.js');
const VIEWS = new Map(Object.entries(shell.views));
const [HOME] = VIEWS.keys();
/** After so long without the status, the top bar says that it waits, and then that it is offline. */
const SILENCES = [[3_000, 'waiting'], [12_000, 'offline']];
const main = document.getElementById('main');

const state = { name: HOME, params: {}, status: null, replies: null, error: null, link: 'waiting' };
let round = 0;
let timer;

function draw() {
  const { name, params, status, replies, error, link } = state;
  const view = VIEWS.get(name);
  document.title = `${sentence(name)} · ${shell.title}`;
  render(document.getElementById('top'), shell.topBar(name, status, link));
  if (error?.status === 401) return render(main, shell.locked());
  const stale = replies && '. This is what it showed last.';
  return render(main,
    h('div.notices', (error || link === 'offline') && notice('bad', sentence(error?.message ?? NO_ANSWER), stale), shell.warnings(status, Object.values(replies ?? {}))),
    h('div.view', { key: name }, replies && status ? view.draw(replies, params, status) : !error && h('p.empty', 'Loading…')));
}

/** A view's own replies can be slow without anything being wrong, so the status alone tells whether Centrifuge is there. */
async function loadStatus(identified) {
  const show = (link) => {
    if (state.link === 'offline' && link === 'waiting') return;
    state.link = link;
    draw();
  };
  const timers = SILENCES.map(([after, link]) => setTimeout(show, after, link));
  try {
    state.status = await identified.then(shell.loadStatus);
    state.link = 'live';
  } catch (error) {
    state.link = error.status === 403 ? 'live' : 'offline';
    throw error;
  } finally {
    timers.forEach(clearTimeout);
  }
}

async function load(routine) {
  clearTimeout(timer);
  const mine = ++round;
  const { view: wanted, params } = currentRoute();
  const name = VIEWS.has(wanted) ? wanted : HOME;
  const view = VIEWS.get(name);
  // A search that is made again must not pass for the one before.
  if (name !== state.name || (view.costly && !routine)) {
    const replies = name === state.name ? view.searching : null;
    Object.assign(state, { name, replies, error: null }, replies && { params });
    draw();
  }
  // Replies for other filters must not pass for these.
  const same = JSON.stringify(params) === JSON.stringify(state.params);
  const keep = routine && view.costly && same && state.replies !== view.searching && state.replies;
  const identified = shell.identify();
  const [status, replies] = await Promise.allSettled([loadStatus(identified), keep || identified.then(() => view.load(params))]);
  if (mine !== round) return;

  if (replies.value || !same) state.replies = replies.value;
  Object.assign(state, { params, error: status.reason ?? replies.reason });
  if (state.error?.status === 401) setCaller(null);
  else timer = setTimeout(() => document.hidden || load(true), shell.refresh);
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
