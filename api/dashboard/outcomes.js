// Counts from the history. A count can take seconds, so it is made beside a view's refresh, and less often.

import { get } from './api.js';
import { periodChart } from './chart.js';
import { h } from './dom.js';
import { count, delay, moment, now, sentence } from './format.js';
import { card, segments, tile } from './parts.js';
import { href, redraw } from './route.js';

const HOUR = 3_600_000;
const RANGES = {
  '24h': { label: '24 hours', by: 'hour', period: HOUR, span: 24 * HOUR },
  '7d': { label: '7 days', by: 'hour', period: HOUR, span: 7 * 24 * HOUR },
  '30d': { label: '30 days', by: 'day', period: 24 * HOUR, span: 30 * 24 * HOUR },
};
const SERIES = [
  { label: 'Delivered', field: 'succeeded', tone: 'good' },
  { label: 'Late', field: 'late', tone: 'warn' },
  { label: 'Discarded', field: 'discarded', tone: 'bad' },
  { label: 'Archived', field: 'archived', tone: 'plain' },
];
/** The pause after a count is at least this long, and this many times as long as the count took. */
const [PAUSE, PAUSE_FACTOR] = [4_000, 10];

let last = {};

/** `{stats}`, `{error}`, or neither while the first count is being made. It redraws the view when it has news. */
export function counts(query) {
  const key = JSON.stringify(query);
  if (last.key !== key) last = { key, due: 0 };
  const mine = last;
  if (performance.now() >= mine.due) {
    const began = performance.now();
    mine.due = Infinity;
    get('stats', query).then((stats) => ({ stats, error: null }), (error) => ({ stats: null, error })).then((news) => {
      Object.assign(mine, news, { due: performance.now() + Math.max(PAUSE, (performance.now() - began) * PAUSE_FACTOR) });
      redraw();
    });
  }
  return mine;
}

/** What a count lacks, in words. */
export const shortfall = ({ unanswered }) =>
  unanswered.map(({ who, error }) => h('p.muted.small', `The latest jobs of ${who} are not counted: ${error}`));

/** Periods from before the history began are left out: nothing is known of them. */
function periods(stats, { by, period, span }) {
  const found = new Map(stats.groups.map((group) => [Date.parse(group[by]), group]));
  const start = Math.max(now() - span, Date.parse(stats.history_since));
  const [first, latest] = [start, now()].map((time) => Math.floor(time / period));
  return Array.from({ length: latest - first + 1 || 0 }, (_, index) => (first + index) * period)
    .map((time) => ({ time, values: SERIES.map(({ field }) => found.get(time)?.[field] ?? 0) }));
}

export const archivedNote = (stats) => (stats?.unmatched > 0 ? `given up; ${count(stats.unmatched)} more unmatched` : 'expired or given up');

function tiles(stats, selector, since) {
  const jobs = (state) => href('jobs', { ...selector, state, since });
  const [p50, p99] = [stats.p50_seconds, stats.p99_seconds].map((seconds) => (seconds === null ? '–' : delay(seconds)));
  return h('div.tiles',
    tile('Delivered', count(stats.succeeded), `${count(stats.succeeded_after_retry)} after a retry`, jobs('succeeded')),
    tile('Late', count(stats.late), `after more than ${delay(stats.late_after_seconds)}`),
    tile('Time to delivery', p50, `at the median; p99 ${p99}`),
    tile('Discarded', count(stats.discarded), 'refused or blocked', jobs('discarded')),
    tile('Archived', count(stats.archived), archivedNote(stats), jobs('archived')));
}

export const rangeOf = (chosen) => (Object.hasOwn(RANGES, chosen) ? chosen : '24h');

/** A source's or a destination's outcomes over time. */
export function outcomes(selector, chosen) {
  const since = rangeOf(chosen);
  const { stats, error } = counts({ ...selector, since, group_by: RANGES[since].by });
  const reach = stats?.history_since && Date.parse(stats.history_since) > now() - RANGES[since].span;
  const choices = Object.entries(RANGES).map(([value, { label }]) => [value, label]);
  return h('div.view', { id: 'outcomes' },
    h('div.heading',
      h('div.titles', h('h2', 'Outcomes'), reach && h('p.muted.small', `The history goes back to ${moment(stats.history_since)}.`), stats && shortfall(stats)),
      segments('range', choices, since)),
    stats
      ? [tiles(stats, selector, since), periodChart({ title: 'Events', unit: `per ${RANGES[since].by}`, series: SERIES }, periods(stats, RANGES[since]))]
      : card(null, null, h('p.empty', error ? `${sentence(error.message)}.` : 'Counting…')));
}
