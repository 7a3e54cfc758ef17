// Erasing a source, and how far that has come.

import { get, remove } from './api.js';
import { h } from './dom.js';
import { ask, invalid } from './form.js';
import { counted, sentence } from './format.js';
import { sourcePath } from './pairs/api.js';
import { badge, card, notice, when } from './parts.js';
import { reload } from './route.js';

const STEPS = { jobdbs: 'Erasing its jobs', archive: 'Reading the archive', history: 'Reading the history', catalog: 'Writing the catalog anew' };

/** Resolves to null for a source that has never been erased. */
export const loadErasure = (source) => get(`${sourcePath(source)}/erasure`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

async function erase(source) {
  await ask({
    title: `Erase “${source}”?`,
    text: [
      h('p', 'This erases its waiting jobs, archive lines, history, destinations and tokens. It cannot be undone or stopped.'),
      h('p.muted', "It cannot reach Kafka's topics, traces, logs, MySQL's binary logs, backups, or old or locked versions of objects."),
    ],
    fields: [{ name: 'source', label: "Type the source's name to confirm", required: true }],
    verb: 'Erase',
    isDangerous: true,
    submit(values) {
      if (values.source.trim() !== source.trim()) throw invalid('source', 'that is not its name');
      return remove(sourcePath(source));
    },
  });
  reload();
}

export const eraseButton = (source) => h('button', { 'data-action': 'erase', onclick: () => erase(source) }, 'Erase…');

export function erasureCard(erasure) {
  const { state, step, jobdbs_left: left, error } = erasure;
  const progress = state === 'done' ? ['It ended ', when(erasure.ended_at), '.']
    : [STEPS[step], step === 'jobdbs' && left > 0 && `, with ${counted(left, 'JobDB')} to go`, '. It began ', when(erasure.started_at), '.'];
  return card('Erasure', null, h('div.body', { id: 'erasure' },
    h('p.line', badge(state), h('span', progress)),
    state === 'done' && !erasure.found && h('p.notice.warn', 'Nothing was found under this name. Is it the exact one?'),
    h('p.muted', `${counted(erasure.archive_lines, 'archive line')} and ${counted(erasure.history_rows, 'history row')} erased; ${counted(erasure.objects_read, 'object')} read.`),
    error && notice('warn', `It waits, and goes on by itself once this is mended: ${error}`),
    erasure.problems.map((problem) => notice('warn', sentence(problem))),
    h('div', h('b', 'Its data may still be in'), h('ul', erasure.out_of_reach.map((place) => h('li', place))))));
}
