// Which sources have destinations of their own, and whose are in trouble?

import { get } from '../api.js';
import { h } from '../dom.js';
import { counted } from '../format.js';
import { PAGE, card, heading, link, name, number, offsetOf, pager, pastTheEnd, searchBox, table } from '../parts.js';
import { href } from '../route.js';

export async function load(params) {
  return { page: await get('sources', { search: params.search, offset: offsetOf(params), limit: PAGE }) };
}

const marked = (tone, value) => (value > 0 ? h(`span.badge.${tone}`, number(value)) : number(value));

const COLUMNS = [
  ['Source', ({ source }) => link('source', { source }, name(source)), 'wide'],
  ['Destinations', (row) => number(row.destinations), 'number'],
  ['Failing', (row) => marked('bad', row.failing), 'number'],
  ['Disabled', (row) => marked('warn', row.disabled), 'number'],
];

function openByName() {
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = href('source', { source: event.target.elements.source.value.trim() });
  };
  return h('form.filters', { onsubmit },
    h('label', h('span', 'Open any source by its name, to give it its first destination, make a link or erase it'),
      h('input', { name: 'source', required: true, pattern: '.*\\S.*', autocomplete: 'off', spellcheck: 'false' })),
    h('button', 'Open'));
}

export function draw({ page }, params) {
  const whenEmpty = pastTheEnd(params, page.total) || (params.search ? 'No source with a destination of its own matches.' : 'No source has a destination of its own yet.');
  return [
    heading('Sources', `${counted(page.total, 'source')} with destinations of their own, worst first`, searchBox('Search sources', params.search)),
    card(null, null, openByName(), table(COLUMNS, page.sources, (row) => row.source, whenEmpty), pager(params, page.sources.length, page.total)),
  ];
}
