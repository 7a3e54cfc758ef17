// Is Centrifuge itself well?

import { get } from '../api.js';
import { h } from '../dom.js';
import { bytes, counted, duration, secondsSince } from '../format.js';
import { badge, card, heading, name, number, table, when } from '../parts.js';
import { stopReplay } from '../replay.js';
import { may } from '../session.js';

/** The partitions that are furthest behind. */
const PARTITIONS = 24;
/** Of events, and of replays. */
const LATEST = 12;

/** The status says so if the registry, which has the replays, is away. */
export const load = () => get('replays').then((list) => ({ list }), () => ({}));

const code = (text) => (text ? h('code', text) : null);
const reported = (show) => ({ report }) => report && show(report);

const DIRECTORS = [
  ['Director', ({ id, address }) => [code(id), address && h('div.muted.small', address)]],
  ['State', ({ report, accepting }) => [badge(report?.phase ?? 'unreachable'), !accepting && h('span.muted.small', ' takes no new jobs')]],
  ['JobDB', reported((report) => code(report.jobdb))],
  ['Pending', reported((report) => number(report.jobs.pending)), 'number'],
  ['In flight', reported((report) => number(report.in_flight)), 'number'],
  ['To archive', reported((report) => number(report.archiving)), 'number'],
  ['Queues', reported((report) => number(report.queues)), 'number'],
  ['Cache', reported((report) => bytes(report.cache_bytes)), 'number'],
  ['Up for', reported((report) => duration(secondsSince(report.started_at))), 'number'],
];

const JOBDBS = [
  ['JobDB', (db) => code(db.name)],
  ['State', (db) => badge(db.state)],
  ['Owner', (db) => code(db.owner)],
  ['Server', (db) => [code(db.server), db.retiring && [' ', badge('retiring')]]],
];

const INGESTS = [
  ['Ingest', ({ id }) => code(id)],
  ['State', ({ silent }) => badge(silent ? 'silent' : 'reporting')],
  ['Partitions', ({ partitions }) => number(partitions), 'number'],
  ['Last report', (ingest) => when(ingest.reported_at), 'number'],
];

const EVENTS = [['When', ({ at }) => when(at)], ['Event', ({ text }) => h('span.prose', text), 'wide']];

function filters({ request }) {
  const given = Object.entries(request).filter(([, value]) => value === true || value?.length > 0);
  return h('span.prose', given.map(([field, value]) => (value === true ? field : `${field} ${[value].flat().join(', ')}`)).join(' · '));
}

const REPLAYS = [
  ['Started', (replay) => when(replay.started_at)],
  ['State', ({ state }) => badge(state)],
  ['Matched', ({ matched, state }) => h('span', number(matched), state === 'running' && ' so far'), 'number'],
  ['Published', ({ published }) => number(published), 'number'],
  ['Filters', (replay) => [filters(replay), [replay.error, ...replay.problems].map((text) => text && h('p.prose.muted', text))], 'wide'],
  ['Actions', ({ id, state }) => state === 'running' && may('operate') && h('button', { onclick: () => stopReplay(id) }, 'Stop'), 'end'],
];

const LAG = [['Topic', (row) => name(row.topic)], ['Partition', (row) => row.partition, 'number'], ['Records behind', (row) => number(row.lag), 'number']];

export function draw({ list }, _params, status) {
  const { directors, events, ingests, jobdbs, partitions } = status;
  return [
    heading('Fleet', `Cluster ${status.cluster} · version ${status.version} · ${status.leader ? `led by Manager ${status.leader}` : 'no Manager leads'}`),
    card('Directors', null, table(DIRECTORS, directors, (row) => row.id, 'No Director is running.')),
    card('Ingests', null, table(INGESTS, ingests, (row) => row.id, 'No ingest is reporting.')),
    card('Recent events', null, table(EVENTS, events.slice(0, LATEST), (row) => row.at + row.text, 'None is known.')),
    list?.replays.length > 0 && card('Replays', null, table(REPLAYS, list.replays.slice(0, LATEST), (row) => row.id)),
    card('JobDBs', null, table(JOBDBS, jobdbs, (row) => row.name, 'There is no JobDB.')),
    card('Kafka lag', partitions.length > 0 && h('span.muted', `${counted(partitions.length, 'partition')}, furthest behind first`),
      table(LAG, partitions.slice(0, PARTITIONS), (row) => `${row.topic}/${row.partition}`, 'No ingest reports a topic.')),
  ];
}
