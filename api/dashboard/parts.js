// The pieces that views are made of.

import { h } from './dom.js';
import { count, moment, relative, secondsSince, sentence } from './format.js';
import { href, refine } from './route.js';
import { isTenant } from './session.js';
import { TONES, WAITS, plainly } from './words.js';

export const PAGE = 50;
/** Long enough that a typist sends one search, not one for each letter. */
const TYPING_PAUSE = 250;

export const none = h('span.faint', '–');
export const name = (text) => h('bdi.name', text);
export const link = (view, params, ...children) => h('a', { href: href(view, params) }, children);
/** An event that no destination wanted has none. */
export const destinationLink = (destination) => (destination ? link('queues', { destination }, name(destination)) : none);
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

export function tile(label, value, note, target) {
  return h(target ? 'a.tile' : 'div.tile', { href: target }, h('span.muted', label), h('b', value), h('span.muted.small', note));
}

/** Buttons that each set the parameter to one of `choices`, which are `[value, label]`. */
export function segments(parameter, choices, chosen) {
  const button = ([value, label]) => h('button', { 'aria-pressed': String(value === chosen), onclick: () => refine({ [parameter]: value }) }, label);
  return h('div.segments', { role: 'group', 'aria-label': 'Time shown' }, choices.map(button));
}

/** A column is `[heading, cell(row), class]`. */
export function table(columns, rows, keyOf, whenEmpty) {
  if (rows.length === 0) return h('p.empty', whenEmpty);
  const cell = (tag, kind) => (kind ? `${tag}.${kind}` : tag);
  return h('div.scroll', h('table',
    h('thead', h('tr', columns.map(([title, , kind]) => h(cell('th', kind), { scope: 'col' }, h('span', title))))),
    h('tbody', rows.map((row) => h('tr', { key: keyOf(row) }, columns.map(([title, show, kind]) => h(cell('td', kind), { 'data-label': title }, h('div', show(row) ?? none))))))));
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
  const text = (last.status && last.excerpt) || plainly(last.error);
  return h('a.error', { href: href(isTenant ? 'delivery' : 'job', { id: last.job }), title: text },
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

/** The address may have been written by hand. */
export const offsetOf = ({ offset }) => Math.max(0, Math.trunc(Number(offset)) || 0);

/** What an empty page says if it is only past the end of its list. */
export const pastTheEnd = (params, total) => total > 0 && offsetOf(params) >= total && `The list has only ${count(total)} now, so this page is past its end.`;

/** Shows another page, from its top. */
export function turnPage(changes) {
  refine(changes);
  scrollTo(0, 0);
}

export function pager(params, shown, total) {
  const offset = offsetOf(params);
  if (offset === 0 && total <= shown) return null;
  // Not `disabled`, which would drop the keyboard's focus on the last page.
  const step = (label, to, possible) =>
    h('button', { 'aria-disabled': String(!possible), onclick: () => possible && turnPage({ offset: Math.max(0, to) || null }) }, label);
  const range = shown > 0 ? `${count(offset + 1)}–${count(offset + shown)}` : 'None';
  const lastPage = Math.floor((total - 1) / PAGE) * PAGE;
  return h('div.pager', h('span.muted', `${range} of ${count(total)}`),
    step('Previous', Math.min(offset - PAGE, lastPage), offset > 0), step('Next', offset + PAGE, offset + shown < total));
}
