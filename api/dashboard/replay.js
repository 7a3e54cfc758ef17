// The Replay button. It counts first, asks, and then follows the replay.

import { get, post, remove } from './api.js';
import { copyable } from './copy.js';
import { confirm, notify } from './dialogs.js';
import { h } from './dom.js';
import { count, counted, sentence, shellWord } from './format.js';
import { card } from './parts.js';
import { reload } from './route.js';
import { may } from './session.js';

const POLL = 1_000;
let counting = false;

function leftOut({ already_delivered: delivered, still_waiting: waiting, cancelled }) {
  const causes = [[delivered, 'that an earlier replay has delivered'], [waiting, 'that an earlier replay still has waiting'], [cancelled, 'that an operator cancelled']];
  return causes.filter(([jobs]) => jobs > 0).map(([jobs, cause]) => ` It leaves out ${counted(jobs, 'job')} ${cause}.`).join('');
}

export async function stopReplay(id) {
  await remove(`replays/${id}`).catch((error) => notify('bad', `Could not stop the replay: ${error.message}`));
  reload();
}

async function follow(replay) {
  let current = replay;
  while (current.state === 'running') {
    const stop = h('button', { 'data-action': 'stop-replay', onclick: () => stopReplay(replay.id) }, 'Stop');
    notify('info', `Replaying: ${count(current.published)} of ${counted(replay.expected, 'job')} published.`, stop);
    await new Promise((resolve) => { setTimeout(resolve, POLL); });
    current = await get(`replays/${replay.id}`);
  }
  const published = `${counted(current.published, 'job')} published.`;
  const problems = [current.error, ...current.problems].filter(Boolean).map((text) => ` ${sentence(text)}.`).join('');
  const [tone, words] = { done: [problems ? 'warn' : 'good', 'is done'], cancelled: ['warn', 'was stopped'], failed: ['bad', 'failed'] }[current.state];
  notify(tone, `The replay ${words}: ${published}${problems}`);
}

export async function askAndReplay(filters) {
  notify('info', 'Counting the archived jobs…');
  counting = true;
  const found = await post('replays', { ...filters, dry_run: true }).finally(() => { counting = false; });
  const doubts = [...found.problems, ...found.unanswered.map(({ who, error }) => `${who} may have more: ${error}`)].map((text) => ` ${sentence(text)}.`).join('');
  if (found.matched === 0) return notify('warn', `Nothing to replay in ${found.archive}.${leftOut(found)}${doubts}`);
  notify();
  const reasons = Object.entries(found.by_reason).map(([reason, jobs]) => `${count(jobs)} ${reason}`).join(', ');
  const destinations = Object.keys(found.by_destination);
  const whose = [filters.source && ` from ${filters.source}`, ` to ${destinations.length > 3 ? counted(destinations.length, 'destination') : destinations.join(', ')}`,
    filters.since && `, since ${filters.since}`].filter(Boolean).join('');
  const order = found.ordered > 0 ? ` Those with an order key (${count(found.ordered)}) go out in their first order, but may arrive after newer jobs of their keys.` : '';
  const text = `${sentence(reasons)}${whose}. Mend the cause first, or they fail again. Each goes out again under its idempotency key, within its destination's limits.${order}${leftOut(found)}${doubts}`;
  if (!await confirm(`Replay ${counted(found.matched, 'job')}?`, text, 'Replay')) return undefined;
  const replay = await post('replays', filters);
  return follow({ ...replay, expected: found.matched })
    .catch((error) => notify('warn', `The replay has begun, but its progress is unknown: ${error.message}. The Fleet view lists it.`));
}

/** `filters` are the API's. Those without a value are left out. */
export function replayCard(given) {
  const filters = Object.fromEntries(Object.entries(given).filter(([, value]) => value));
  const word = (flag, value) => `--${flag.replaceAll('_', '-')}${value.startsWith('-') ? '=' : ' '}${shellWord(value)}`;
  const words = Object.entries(filters).flatMap(([flag, values]) => [values].flat().map((value) => word(flag, value)));
  const command = ['centrifuge replay', ...words, '--dry-run'].join(' ');
  const onclick = () => counting || askAndReplay(filters).catch((error) => notify('bad', `Could not replay: ${error.message}`)).then(reload);
  return card('Replay', h('span.muted', 'Resends jobs that were given up. It counts them first.'),
    copyable('replay', command, may('operate') && h('button.primary', { 'data-action': 'replay', onclick }, 'Replay…')));
}
