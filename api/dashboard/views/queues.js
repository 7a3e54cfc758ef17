// For whom is it failing, and why does each queue wait? With a destination chosen, this is that destination's page.

import { actionButtons, pauseOver } from '../actions.js';
import { get } from '../api.js';
import { h } from '../dom.js';
import { count, counted, duration } from '../format.js';
import {
  PAGE, badge, card, excerpt, heading, httpStatus, lastError, link, name, notice, number, pager, replayCard, searchBox, table,
  waitBadge, when,
} from '../parts.js';
import { FAILURES, advice } from '../words.js';

export async function load({ source, destination, search, failing, offset }) {
  const [page, summary] = await Promise.all([
    get('queues', { source, destination, search, failing, offset, limit: PAGE }),
    destination && !source && get('destinations', { destination }),
  ]);
  return { page, summary };
}

export function queueTable({ queues }, { pauses }, whenEmpty = 'No job is waiting.') {
  const columns = [
    ['Source', ({ source }) => link('queues', { source }, name(source))],
    ['Destination', ({ destination }) => link('queues', { destination }, name(destination))],
    ['Pending', ({ source, destination, length }) => link('jobs', { source, destination }, count(length)), 'number'],
    ['In flight', (row) => number(row.in_flight), 'number'],
    ['Oldest', (row) => (row.oldest_at ? duration(row.oldest_seconds) : null), 'number'],
    ['Waits for', waitBadge],
    ['Last error', (row) => lastError(row.last_error), 'wide'],
    ['Actions', (row) => actionButtons(row, pauses), 'end'],
  ];
  return table(columns, queues, (row) => JSON.stringify([row.source, row.destination]), whenEmpty);
}

/** One queue is judged by its own attempts, not by those of its destination's other sources. */
function withHealth(queue) {
  return queue && { ...queue, health: queue.failing || queue.waiting === 'unknown-destination' ? 'failing' : 'healthy' };
}

function diagnosis(row) {
  const last = row.last_error;
  const next = advice(row);
  const attempts = !row.source && h('span.muted', `${counted(row.succeeded, 'attempt')} succeeded, ${count(row.failed)} failed`);
  return card('Diagnosis', attempts, h('div.body',
    last
      ? h('p.line', httpStatus(last.status), h('bdi', last.error), h('span.muted', when(last.at)), link('job', { id: last.job }, 'Open this job'))
      : h('p.muted', 'No attempt has failed lately.'),
    excerpt(last?.excerpt),
    next && h('p', h('b', 'What to do. '), next)));
}

export function draw({ page, summary }, params, status) {
  const { source, destination, search } = params;
  const selector = { source, destination };
  const row = source && destination ? withHealth(page.queues[0]) : summary?.destinations?.[0];
  const failing = params.failing === 'true';
  const chosen = Boolean(source || destination);
  const title = chosen ? [source && name(source), source && destination && ' → ', destination && name(destination), row && badge(row.health)] : 'Queues';
  const jobs = (label, state) => [' · ', link('jobs', { ...selector, state }, label)];
  const subtitle = [
    `${counted(page.total, failing ? 'failing queue' : 'queue')}, longest first`,
    failing && [' · ', link('queues', selector, 'All queues')],
    chosen && [jobs('All jobs'), jobs('Retrying', 'awaiting-retry'), jobs('Discarded', 'discarded'), jobs('Archived', 'archived')],
  ];
  return [
    heading(title, subtitle, searchBox('Search queues', search), chosen && actionButtons(selector, status.pauses)),
    pauseOver(selector, status.pauses) && notice('info', h('b', 'Paused.'), ' Jobs are still accepted, and expiry runs.'),
    row && diagnosis(row),
    card(null, null, queueTable(page, status, search || failing ? 'No queue matches. An idle queue is forgotten.' : undefined), pager(params, page.queues.length, page.total)),
    chosen && replayCard([['source', source], ['destination', destination], ['reason', FAILURES], ['since', '24h']]),
  ];
}
