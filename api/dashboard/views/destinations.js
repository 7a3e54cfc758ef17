// Which destination is failing, and why?

import { actionButtons, pauseOver } from '../actions.js';
import { get } from '../api.js';
import { h } from '../dom.js';
import { count, counted, duration } from '../format.js';
import { PAGE, badge, card, heading, lastError, link, name, number, offsetOf, pager, pastTheEnd, searchBox, table, waitBadge } from '../parts.js';

export async function load(params) {
  return { page: await get('destinations', { search: params.search, offset: offsetOf(params), limit: PAGE }) };
}

function failingOf({ destination, failing_queues: failing }) {
  return h('span.muted.small', link('queues', { destination, failing: true }, `${count(failing)} failing`), ' of ');
}

export function destinationTable({ destinations }, { pauses }, whenEmpty = 'No destination is configured, and none has had a job lately.') {
  const columns = [
    ['Destination', ({ destination }) => link('queues', { destination }, name(destination))],
    ['Health', (row) => badge(row.health)],
    ['Pending', (row) => number(row.length), 'number'],
    ['Queues', (row) => [row.failing_queues > 0 && failingOf(row), number(row.queues)], 'number'],
    ['Oldest', (row) => (row.oldest_at ? duration(row.oldest_seconds) : null), 'number'],
    ['Waits for', (row) => waitBadge(pauseOver(row, pauses) ? { waiting: 'paused' } : row)],
    ['Last error', (row) => lastError(row.last_error), 'wide'],
    ['Actions', (row) => actionButtons(row, pauses), 'end'],
  ];
  return table(columns, destinations, (row) => row.destination, whenEmpty);
}

export function draw({ page }, params, status) {
  return [
    heading('Destinations', `${counted(page.total, 'destination')}, worst first`, searchBox('Search destinations', params.search)),
    card(null, null, destinationTable(page, status, pastTheEnd(params, page.total) || (params.search && 'No destination matches.')), pager(params, page.destinations.length, page.total)),
  ];
}
