// The pieces that views are made of.

import { notify } from './dialogs.js';
import { h } from './dom.js';
import { count, moment, relative, secondsSince, sentence, shellWord } from './format.js';
import { href, refine } from './route.js';
import { TONES, WAITS } from './words.js';

export const PAGE = 50;
/** Long enough that a typist sends one search, not one for each letter. */
const TYPING_PAUSE = 250;

export const none = h('span.faint', '–');
export const name = (text) => h('bdi.name', { title: text }, text);
export const link = (view, params, ...children) => h('a', { href: href(view, params) }, children);
export const when = (time) => h('time', { datetime: time, title: moment(time) }, relative(time));
export const number = (value) => (value ? count(value) : h('span.faint', '0'));
export const badge = (state) => h(`span.badge.${TONES[state] ?? 'plain'}`, sentence(state.replaceAll('-', ' ')));
export const httpStatus = (status) => status && h(`span.status.${status < 300 ? 'good' : 'bad'}`, status);
export const excerpt = (text) => text && h('pre.excerpt', { tabindex: 0, 'aria-label': 'Start of the reply' }, text);
export const notice = (tone, ...children) => h(`p.notice.${tone}`, children);

export function heading(title, subtitle, ...tools) {
  return h('div.heading', h('div.titles', h('h1', title), subtitle && h('p.muted', subtitle)), h('div.tools', tools));
}

export function card(title, aside, ...children) {
  return h('section.card', { key: title }, title && h('div.card-head', h('h2', title), aside), children);
}

export function facts(pairs) {
  return h('dl.facts', pairs.filter(([, value]) => value).map(([term, value]) => h('div', { key: term }, h('dt', term), h('dd', value))));
}

/** A column is `[heading, cell(row), class]`. */
export function table(columns, rows, keyOf, whenEmpty) {
  if (rows.length === 0) return h('p.empty', whenEmpty);
  const cell = (tag, kind) => (kind ? `${tag}.${kind}` : tag);
  return h('div.scroll', h('table',
    h('thead', h('tr', columns.map(([title, , kind]) => h(cell('th', kind), { scope: 'col' }, h('span', title))))),
    h('tbody', rows.map((row) => h('tr', { key: keyOf(row) }, columns.map(([, show, kind]) => h(cell('td', kind), show(row) ?? none)))))));
}

export function waitBadge({ waiting, waiting_until: until }) {
  if (!waiting) return none;
  const [label, tone, meaning] = WAITS[waiting] ?? [waiting, 'plain'];
  const ends = until && secondsSince(until) < -1 && h('span.muted.small', ' ends ', when(until));
  return [h(`span.badge.${tone}`, { title: meaning }, label), ends];
}

/** Leads to the job that met it. */
export function lastError(last) {
  if (!last) return none;
  const text = (last.status && last.excerpt) || last.error;
  return h('a.error', { href: href('job', { id: last.job }), title: text },
    httpStatus(last.status), h('bdi.clipped', text), h('span.muted.small', when(last.at)));
}

let typing;
export function searchBox(label, value) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && refine({ search: target.value, offset: null }), TYPING_PAUSE);
  };
  return h('input.search', { key: 'search', type: 'search', placeholder: label, 'aria-label': label, value, oninput });
}

export function pager(params, shown, total) {
  const offset = Number(params.offset ?? 0);
  if (offset === 0 && total <= shown) return null;
  // Not `disabled`, which would drop the keyboard's focus on the last page.
  const step = (label, to, possible) =>
    h('button', { 'aria-disabled': String(!possible), onclick: () => possible && refine({ offset: Math.max(0, to) || null }) }, label);
  const range = shown > 0 ? `${count(offset + 1)}–${count(offset + shown)}` : 'None';
  return h('div.pager', h('span.muted', `${range} of ${count(total)}`),
    step('Previous', offset - PAGE, offset > 0), step('Next', offset + PAGE, offset + shown < total));
}

/** `flags` are pairs of a flag and its value. Those without a value are left out. */
export function replayCard(flags) {
  const word = ([flag, value]) => `--${flag}${value.startsWith('-') ? '=' : ' '}${shellWord(value)}`;
  const command = ['centrifuge replay', ...flags.filter(([, value]) => value).map(word), '--dry-run'].join(' ');
  const copy = ({ target }) => {
    getSelection().selectAllChildren(target.previousSibling);
    // There is no clipboard API on plain HTTP, other than on localhost.
    (navigator.clipboard?.writeText(command) ?? Promise.reject())
      .then(() => notify('good', 'Copied.'), () => notify('info', 'The command is selected. Copy it with the keyboard.'));
  };
  return card('Replay', h('span.muted', 'Counts what the archive has. Without --dry-run, it sends those jobs again.'),
    h('div.command', h('code', { id: 'replay' }, command), h('button', { onclick: copy }, 'Copy')));
}
