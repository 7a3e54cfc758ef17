// What happened to one job?

import { actionButtons, pauseNotice } from '../actions.js';
import { get } from '../api.js';
import { h } from '../dom.js';
import { bytes, compact, counted, duration, moment, sentence } from '../format.js';
import { badge, card, destinationLink, excerpt, facts, heading, httpStatus, link, name, notice, when } from '../parts.js';
import { replayCard } from '../replay.js';
import { may } from '../session.js';
import { GIVEN_UP, REASONS, TONES } from '../words.js';

export async function load({ id }) {
  try {
    return { job: await get(`jobs/${encodeURIComponent(id)}`) };
  } catch (error) {
    if (error.status !== 404 && error.status !== 400) throw error;
    return { missing: error.message };
  }
}

function label({ state, attempt, status, error }, before, after) {
  const ended = before?.state === 'executing';
  if (state === 'executing') return `Attempt ${attempt} ${after ? 'was cut off' : 'started'}`;
  if (state === 'succeeded') return `Attempt ${attempt} succeeded`;
  if (ended && (status || error)) return `Attempt ${attempt} failed`;
  const words = { 'awaiting-scheduling': 'Accepted', archiving: 'Given up', discarded: 'Discarded to the archive', moved: 'Moved to another JobDB' };
  return words[state] ?? sentence(state.replaceAll('-', ' '));
}

function step(transition, index, all) {
  const { state, at, status, error, reason, retry_at: retryAt, not_before: notBefore } = transition;
  const before = all[index - 1];
  // An attempt that has an outcome needs no entry for its start, but the attempts that a long history lacks do.
  if (state === 'executing' && (all[index + 1]?.status || all[index + 1]?.error)) {
    const missing = before ? transition.attempt - before.attempt - 1 : 0;
    return missing > 0 ? h('li.plain', h('p.muted', `${counted(missing, 'attempt')} in between, not kept`)) : null;
  }
  const elapsed = before && Date.parse(at) - Date.parse(before.at);
  const took = (status || error) && before?.state === 'executing' && (elapsed < 1000 ? `took ${elapsed} ms` : `took ${compact(elapsed / 1000)} s`);
  const due = retryAt && (index === all.length - 1 ? when(retryAt) : `after ${duration((Date.parse(retryAt) - Date.parse(at)) / 1000)}`);
  return h(`li.${TONES[state] ?? 'plain'}`,
    h('p.line', h('b', label(transition, before, all[index + 1])), httpStatus(status), took && h('span.muted', took), h('time.muted.small', moment(at))),
    state === 'executing' && all[index + 1] && h('p.muted', 'Its Director ended, or lost its JobDB, before the reply was written down. The endpoint may have got it.'),
    error && h('p', h('bdi', error)),
    excerpt(transition.excerpt),
    state === 'archiving' && h('p.muted', REASONS[reason]),
    due && h('p.muted', 'Next attempt due ', due, notBefore && ', under a Retry-After', '.'));
}

function details(job) {
  const code = (text) => text && h('code', text);
  return facts([
    ['Source', link('queues', { source: job.source }, name(job.source))],
    ['Destination', destinationLink(job.destination)],
    ['Type', code(job.type)],
    ['Endpoint', code(job.endpoint)],
    ['Method', code(job.method)],
    ['Idempotency key', link('jobs', { idempotency_key: job.idempotency_key }, code(job.idempotency_key))],
    ['Order key', job.order_key && link('jobs', { source: job.source, destination: job.destination, order_key: job.order_key }, code(job.order_key))],
    ['Payload', job.jobdb ? bytes(job.payload_bytes) : h('span.muted', job.reason ? 'In the archive' : 'Not kept')],
    ['Headers', job.headers.length > 0 && job.headers.map((header) => h('div', code(`${header.name}: ${header.value}`)))],
    ['Expires', !job.finished_at && when(job.expire_at)],
    ['Kafka record', code(job.origin)],
    ['Replay of', job.replay_of && link('job', { id: job.replay_of }, code(job.replay_of))],
    ['Trace', code(job.trace_id)],
    ['Read from', job.jobdb ? code(job.jobdb) : 'The history'],
  ]);
}

function replayNotice({ id, state }) {
  const [tone, words] = state === 'succeeded' ? ['good', 'It was replayed and delivered'] : GIVEN_UP.includes(state) ? ['warn', 'It was replayed, and given up again'] : ['info', 'It was replayed, and is on its way'];
  return notice(tone, h('b', words), ', as ', link('job', { id }, h('code', id)), '.');
}

function earlierJob({ waiting_for: id, order_key: key }) {
  const which = id ? [': ', link('job', { id }, h('code', id))] : ', which is on its way from another JobDB';
  return notice('info', h('b', 'It waits for an earlier job'), ' with the order key ', h('code', key), which, '.');
}

export function draw({ job, missing }, { id = '' }, { pauses }) {
  if (missing) {
    return [
      heading('Job not found', h('code', id)),
      card(null, null, h('div.body', h('p', `${sentence(missing)}.`), link('jobs', { idempotency_key: id }, 'Search for it as an idempotency key'))),
      /^[0-9A-Za-z]{27}$/.test(id) && replayCard({ id }),
    ];
  }
  const trace = job.trace_url && h('a.button', { href: job.trace_url, target: '_blank', rel: 'noreferrer' }, 'Open the trace in Jaeger');
  const subtitle = [name(job.source), job.destination && [' → ', name(job.destination)], ` · ${counted(job.attempts, 'attempt')} · accepted `, when(job.created_at)];
  return [
    heading([h('code', job.id), badge(job.state)], subtitle, trace, job.destination && may('operate') && [h('span.muted', 'Its queue:'), actionButtons(job, pauses)]),
    !job.finished_at && pauseNotice(job, pauses, 'Its queue is paused.'),
    job.waiting === 'earlier-job' && earlierJob(job),
    job.replays.map(replayNotice),
    h('div.split', card('Timeline', null, h('ol.timeline', job.transitions.map(step))), card('Details', null, details(job))),
    job.reason && job.replays.every(({ state }) => GIVEN_UP.includes(state)) && replayCard({ id: job.id, since: job.created_at }),
  ];
}
