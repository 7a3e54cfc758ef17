// Is Centrifuge itself well?

import { h } from '../dom.js';
import { bytes, counted, duration, secondsSince } from '../format.js';
import { badge, card, heading, name, number, table } from '../parts.js';

/** The partitions that are furthest behind. */
const PARTITIONS = 24;

export const load = async () => ({});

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

const LAG = [['Topic', (row) => name(row.topic)], ['Partition', (row) => row.partition, 'number'], ['Records behind', (row) => number(row.lag), 'number']];

export function draw(_replies, _params, status) {
  const { directors, jobdbs, partitions } = status;
  return [
    heading('Fleet', `Cluster ${status.cluster} · version ${status.version} · ${status.leader ? `led by Manager ${status.leader}` : 'no Manager leads'}`),
    card('Directors', null, table(DIRECTORS, directors, (row) => row.id, 'No Director is running.')),
    card('JobDBs', null, table(JOBDBS, jobdbs, (row) => row.name, 'There is no JobDB.')),
    card('Kafka lag', partitions.length > 0 && h('span.muted', `${counted(partitions.length, 'partition')}, furthest behind first`),
      table(LAG, partitions.slice(0, PARTITIONS), (row) => `${row.topic}/${row.partition}`, 'No ingest reports a topic.')),
  ];
}
