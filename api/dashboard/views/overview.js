// Is anything wrong, and where?

import { actionButton } from '../actions.js';
import { get } from '../api.js';
import { rateChart } from '../chart.js';
import { h } from '../dom.js';
import { count, counted, now } from '../format.js';
import { archivedNote, counts, shortfall } from '../outcomes.js';
import { badge, card, heading, link, name, segments, table, tile } from '../parts.js';
import { href } from '../route.js';
import { destinationTable } from './destinations.js';
import { queueTable } from './queues.js';

const ROWS = 6;
const MINUTES = [5, 15, 60];
const CHARTS = [
  { title: 'Throughput', unit: 'per second', series: [
    { label: 'Accepted', field: 'accepted', tone: 'info' },
    { label: 'Delivered', field: 'succeeded', tone: 'good' },
  ] },
  { title: 'Failures', unit: 'per second', series: [
    { label: 'Attempts', field: 'failed_attempts', tone: 'warn' },
    { label: 'Discarded', field: 'discarded', tone: 'bad' },
    { label: 'Archived', field: 'archived', tone: 'plain' },
  ] },
  { title: 'Backlog', unit: 'jobs', series: [{ label: 'Pending', field: 'pending', tone: 'info' }] },
  { title: 'Kafka lag', unit: 'records', whenEmpty: 'No ingest reports a topic', series: [{ label: 'Behind', field: 'kafka_lag', tone: 'info' }] },
];

let samples = [];

export async function load() {
  const [history, destinations, queues] = await Promise.all([
    get('history', { after: samples.at(-1)?.at }), get('destinations', { limit: ROWS }), get('queues', { limit: ROWS }),
  ]);
  const last = samples.at(-1)?.time ?? 0;
  const fresh = history.samples.map((sample) => ({ ...sample, pending: sample.is_complete ? sample.pending : null, time: Date.parse(sample.at) })).filter(({ time }) => time > last);
  samples = since(MINUTES.at(-1), [...samples, ...fresh]);
  return { destinations, queues };
}

const since = (minutes, all) => all.filter(({ time }) => time > now() - minutes * 60_000);

function verdict({ destinations, unanswered }) {
  const of = (health) => destinations.filter((row) => row.health === health);
  const [health, rows] = of('failing').length > 0 ? ['failing', of('failing')] : ['degraded', of('degraded')];
  if (rows.length === 0) return unanswered.length > 0 ? 'Not every part has answered, so a failing destination may be missing.' : 'No destination is known to be failing.';
  // By name and keyed, so that these links keep their places and targets as their backlogs overtake each other.
  const names = rows.map((row) => row.destination).sort()
    .map((destination, index) => [index > 0 && ', ', { ...link('queues', { destination }, name(destination)), key: destination }]);
  return [badge(health), ' ', names, rows.length === ROWS && ' and perhaps more'];
}

/** The history's counts last through restarts. Where it cannot give them, the running Directors' own stand in. */
function tiles({ jobs, in_flight: inFlight, queues }) {
  const { stats, error } = counts({ since: '24h' });
  const ended = error ? jobs : stats;
  const figure = (field) => (ended ? count(ended[field]) : '…');
  const search = (state) => href('jobs', { state, since: '24h' });
  const accepted = stats ? count(stats.succeeded + stats.discarded + stats.archived + stats.unmatched + stats.pending) : figure('accepted');
  return [
    h('div.tiles',
      tile('Accepted', accepted, error ? 'by the running Directors' : 'pending, or ended in 24 hours', href('jobs')),
      tile('Delivered', figure('succeeded'), `${figure('succeeded_after_retry')} after a retry`, search('succeeded')),
      tile('Pending', count(jobs.pending), `${count(inFlight)} in flight, ${counted(queues, 'queue')}`, href('queues')),
      tile('Discarded', figure('discarded'), 'refused or blocked', search('discarded')),
      tile('Archived', figure('archived'), archivedNote(stats), search('archived'))),
    (error?.status > 0 || stats?.unanswered.length > 0)
      && h('div', stats ? shortfall(stats) : h('p.muted.small', `These counts begin with each Director's start: ${error.message}.`)),
  ];
}

function pauseCard(pauses) {
  const side = (field) => (pause) => (pause[field] ? link('queues', pause, name(pause[field])) : h('span.muted', `every ${field}`));
  const columns = [['Source', side('source')], ['Destination', side('destination')], ['Actions', (pause) => actionButton('resume', pause), 'end']];
  return card('Paused', h('span.muted', 'Expiry runs during a pause.'), table(columns, pauses, JSON.stringify));
}

export function draw({ destinations, queues }, params, status) {
  const minutes = MINUTES.find((choice) => String(choice) === params.minutes) ?? MINUTES[0];
  return [
    heading('Overview', verdict(destinations), segments('minutes', MINUTES.map((choice) => [choice, `${choice} min`]), minutes)),
    tiles(status),
    h('div.charts', CHARTS.map((kind) => rateChart(kind, since(minutes, samples), minutes * 60_000))),
    status.pauses.length > 0 && pauseCard(status.pauses),
    card('Destinations, worst first', link('destinations', {}, `All ${count(destinations.total)}`), destinationTable(destinations, status)),
    card('Longest queues', link('queues', {}, `All ${count(queues.total)}`), queueTable(queues, status)),
  ];
}
