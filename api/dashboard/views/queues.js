// For whom is it failing, and why does each queue wait? With a source or a destination chosen, this is its page.

import { actionButtons, pauseNotice } from '../actions.js';
import { get } from '../api.js';
import { h } from '../dom.js';
import { count, counted, duration } from '../format.js';
import { outcomes, rangeOf } from '../outcomes.js';
import {
  PAGE, badge, card, excerpt, heading, httpStatus, lastError, link, name, number, offsetOf, pager, pastTheEnd, searchBox, table,
  waitBadge, when,
} from '../parts.js';
import { replayCard } from '../replay.js';
import { FAILURES, advice } from '../words.js';

export async function load(params) {
  const { source, destination, search } = params;
  const [page, summary] = await Promise.all([
    get('queues', { source, destination, search, failing: params.failing === 'true', offset: offsetOf(params), limit: PAGE }),
    destination && !source && get('destinations', { destination }),
  ]);
  return { page, summary };
}

function behind({ behind: jobs, waiting_for: id }) {
  return h('div.muted.small', `${count(jobs)} behind `, id ? link('job', { id }, 'an earlier job') : 'an earlier job');
}

export function queueTable({ queues }, { pauses }, whenEmpty = 'No job is waiting.') {
  const columns = [
    ['Source', ({ source }) => link('queues', { source }, name(source))],
    ['Destination', ({ destination }) => link('queues', { destination }, name(destination))],
    ['Pending', ({ source, destination, length }) => link('jobs', { source, destination }, count(length)), 'number'],
    ['In flight', (row) => number(row.in_flight), 'number'],
    ['Oldest', (row) => (row.oldest_at ? duration(row.oldest_seconds) : null), 'number'],
    ['Waits for', (row) => (row.behind > 0 ? [waitBadge(row), behind(row)] : waitBadge(row))],
    ['Last error', (row) => lastError(row.last_error), 'wide'],
    ['Actions', (row) => actionButtons(row, pauses), 'end'],
  ];
  return table(columns, queues, (row) => JSON.stringify([row.source, row.destination]), whenEmpty);
}

/** One queue is judged by its own attempts, not by those of its destination's other sources. */
function withHealth(queue) {
  return queue && { ...queue, health: (queue.failing || ['unknown-destination', 'catalog'].includes(queue.waiting)) && 'failing' };
}

function diagnosis(row) {
  const last = row.last_error;
  const next = advice(row);
  const attempts = row.succeeded + row.failed > 0 && h('span.muted', `Lately, ${counted(row.succeeded, 'attempt')} succeeded and ${count(row.failed)} failed`);
  return card('Diagnosis', attempts, h('div.body',
    last
      ? h('p.line', httpStatus(last.status), h('bdi', last.error), h('span.muted', when(last.at)), link('job', { id: last.job }, 'Open this job'))
      : h('p.muted', row.health === 'unknown' ? 'It has had no attempt lately, so its health is unknown.' : 'No attempt has failed lately.'),
    excerpt(last?.excerpt),
    next && h('p', h('b', 'What to do. '), next)));
}

export function draw({ page, summary }, params, status) {
  const { source, destination, search } = params;
  const selector = { source, destination };
  const row = source && destination ? withHealth(page.queues[0]) : summary?.destinations?.[0];
  const failing = params.failing === 'true';
  const chosen = Boolean(source || destination);
  const title = chosen ? [source && name(source), source && destination && ' → ', destination && name(destination), row?.health && badge(row.health)] : 'Queues';
  const jobs = (label, state) => [' · ', link('jobs', { ...selector, state }, label)];
  const subtitle = [
    `${counted(page.total, failing ? 'failing queue' : 'queue')}, longest first`,
    failing && [' · ', link('queues', selector, 'All queues')],
    chosen && [jobs('All jobs'), jobs('Retrying', 'awaiting-retry'), jobs('Discarded', 'discarded'), jobs('Archived', 'archived')],
    source && [' · ', link('source', { source }, 'Its own destinations')],
  ];
  const whenEmpty = pastTheEnd(params, page.total) || (search || failing ? 'No queue matches. An idle queue is forgotten.' : undefined);
  return [
    heading(title, subtitle, searchBox('Search queues', search), chosen && actionButtons(selector, status.pauses)),
    pauseNotice(selector, status.pauses, 'Paused.'),
    row && diagnosis(row),
    chosen && outcomes(selector, params.range),
    card(null, null, queueTable(page, status, whenEmpty), pager(params, page.queues.length, page.total)),
    chosen && replayCard({ source, destination, reason: FAILURES, since: rangeOf(params.range) }),
  ];
}
