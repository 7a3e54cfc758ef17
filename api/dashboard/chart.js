// A line chart over time. The legend has the latest values, or those under the pointer or the arrow keys.

import { h } from './dom.js';
import { clock, compact } from './format.js';
import { redraw } from './route.js';

/** With more points than this, noise hides the trend. */
const POINTS = 75;
const [WIDTH, HEIGHT] = [1000, 100];

/** The time that is being looked at, in all charts alike. */
let cursor = null;

function look(time) {
  cursor = time;
  redraw();
}

/** Buckets are fixed in time, so that old points keep still as new ones come. */
function average(samples, series, span) {
  const buckets = Map.groupBy(samples, (sample) => Math.floor(sample.time / (span / POINTS)));
  const mean = (bucket, field) => bucket.reduce((sum, sample) => sum + sample[field], 0) / bucket.length;
  return [...buckets.values()].map((bucket) => ({ time: bucket.at(-1).time, values: series.map(({ field }) => mean(bucket, field)) }));
}

/** A round number, whose half is round too. */
function ceiling(highest) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(highest, 2)));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= Math.max(highest, 2));
}

/** `series` are `{label, field, tone}`; `samples` have `time` and those fields; `span` is in milliseconds. */
export function chart({ title, unit, series, whenEmpty = 'No samples yet' }, samples, span) {
  const points = average(samples.filter((sample) => sample[series[0].field] !== null), series, span);
  const head = h('div.card-head', h('h2', title), h('span.muted.small', unit));
  if (points.length === 0) return h('section.card.chart', head, h('p.empty', whenEmpty));

  const end = points.at(-1).time;
  const start = Math.min(points[0].time, end - 10_000);
  const top = ceiling(Math.max(...points.flatMap((point) => point.values)));
  const x = (time) => ((time - start) / (end - start)) * WIDTH;
  const shown = cursor === null ? points.at(-1) : points.findLast((point) => point.time <= cursor) ?? points[0];
  const draw = ({ tone }, index) => {
    const line = points.map(({ time, values }) => `${x(time).toFixed(1)},${(HEIGHT * (1 - values[index] / top)).toFixed(1)}`).join(' ');
    return h(`g.${tone}`, h('polygon', { points: `${x(points[0].time)},${HEIGHT} ${line} ${WIDTH},${HEIGHT}` }), h('polyline', { points: line }));
  };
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
    h('div.legend', series.map(({ label, tone }, index) => h(`span.${tone}`, label, h('b', compact(shown.values[index]))))),
    h('div.plot', h('div.y-axis', [top, top / 2, 0].map((value) => h('span', compact(value)))), plot,
      h('div.x-axis', h('span', clock(start)), cursor !== null && h('b', clock(shown.time)), h('span', `${clock(end)} UTC`))));
}
