// A line chart over time. The legend has the latest values, or those under the pointer or the arrow keys.

import { h } from './dom.js';
import { clock, compact, dayAndHour } from './format.js';
import { redraw } from './route.js';

/** With more points than this, noise hides the trend. */
const POINTS = 75;
/** Samples come every two seconds. Nothing is known of a longer time between two, so the line breaks there. */
const GAP = 5_000;
const [WIDTH, HEIGHT] = [1000, 100];

/** The time that is being looked at, in all charts alike. */
let cursor = null;

function look(time) {
  cursor = time;
  redraw();
}

// A chart that goes away with its view is never left by the pointer.
addEventListener('hashchange', () => { cursor = null; });

/** Buckets are fixed in time, so that old points keep still as new ones come. The latest sample stays as it is. */
function average(points, span) {
  const buckets = Map.groupBy(points.slice(0, -1), ({ time }) => Math.floor(time / (span / POINTS)));
  const mean = (bucket, index) => bucket.reduce((sum, { values }) => sum + values[index], 0) / bucket.length;
  const means = [...buckets.values()].map((bucket) => ({ time: bucket.at(-1).time, values: bucket[0].values.map((_, index) => mean(bucket, index)) }));
  return [...means, points.at(-1)];
}

/** A round number, whose half is round too. */
function ceiling(highest) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(highest, 2)));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= Math.max(highest, 2));
}

/** `series` are `{label, field, tone}`; `samples` have `time` and those fields, or null; `span` is in milliseconds. */
export function rateChart(kind, samples, span) {
  const runs = [];
  let before = null;
  for (const sample of samples) {
    const point = { time: sample.time, values: kind.series.map(({ field }) => sample[field]) };
    const known = !point.values.includes(null);
    if (known && !(before && point.time - before.time <= GAP)) runs.push([]);
    if (known) runs.at(-1).push(point);
    before = known ? point : null;
  }
  return chart(kind, runs.map((run) => average(run, span)), { end: samples.at(-1)?.time, label: clock });
}

/** `points` are `{time, values}`, one for each hour or day. */
export const periodChart = (kind, points) =>
  chart({ whenEmpty: 'The history is empty', ...kind }, points.length > 0 ? [points] : [], { end: points.at(-1)?.time, label: dayAndHour });

/** `runs` are the stretches without a gap. */
function chart({ title, unit, series, whenEmpty = 'No samples yet' }, runs, { end, label }) {
  const points = runs.flat();
  const head = h('div.card-head', h('h2', title), h('span.muted.small', unit));
  if (points.length === 0) return h('section.card.chart', head, h('p.empty', whenEmpty));

  const start = Math.min(points[0].time, end - 10_000);
  const top = ceiling(Math.max(...points.flatMap((point) => point.values)));
  const x = (time) => ((time - start) / (end - start)) * WIDTH;
  const shown = cursor === null ? points.at(-1) : points.findLast((point) => point.time <= cursor) ?? points[0];
  const value = (index) => (cursor === null && shown.time < end ? 'unknown' : compact(shown.values[index]));
  const draw = ({ tone }, index) => h(`g.${tone}`, runs.map((run) => {
    // A point alone is drawn as a short level line.
    const wide = run.length > 1 ? run : [{ ...run[0], time: Math.max(start, run[0].time - (points.length > 1 ? 1_000 : 10_000)) }, run[0]];
    const line = wide.map(({ time, values }) => `${x(time).toFixed(1)},${(HEIGHT * (1 - values[index] / top)).toFixed(1)}`).join(' ');
    return [h('polygon', { points: `${x(wide[0].time)},${HEIGHT} ${line} ${x(wide.at(-1).time)},${HEIGHT}` }), h('polyline', { points: line })];
  }));
  const onpointermove = ({ clientX, currentTarget }) => {
    const box = currentTarget.getBoundingClientRect();
    look(start + ((clientX - box.left) / box.width) * (end - start));
  };
  const onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) look((points[points.indexOf(shown) + step] ?? shown).time);
  };
  const plot = h('svg', {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none', tabindex: 0, role: 'img',
    'aria-label': `${title} over time. The arrow keys step through it.`,
    onpointermove, onkeydown, onpointerleave: () => look(null), onblur: () => look(null),
  },
  [0, HEIGHT / 2, HEIGHT].map((y) => h('line.grid', { x1: 0, x2: WIDTH, y1: y, y2: y })),
  series.map(draw),
  cursor !== null && h('line.cursor', { x1: x(shown.time), x2: x(shown.time), y1: 0, y2: HEIGHT }));

  return h('section.card.chart', head,
    h('div.legend', series.map(({ label: name, tone }, index) => h(`span.${tone}`, name, h('b', value(index))))),
    h('div.plot', h('div.y-axis', [top, top / 2, 0].map((level) => h('span', compact(level)))), plot,
      h('div.x-axis', h('span', label(points[0].time)), cursor !== null && h('b', label(shown.time)), h('span', `${label(end)} UTC`))));
}
