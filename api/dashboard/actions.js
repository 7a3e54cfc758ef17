// Pause, resume and retry. Each asks first, because rows move under the pointer as queues grow and shrink.

import { post } from './api.js';
import { confirm, notify } from './dialogs.js';
import { h } from './dom.js';
import { sentence } from './format.js';
import { link, notice } from './parts.js';
import { reload } from './route.js';
import { may } from './session.js';

const EFFECTS = {
  pause: 'No new attempt starts, and jobs are still accepted. Expiry runs during a pause: a job that waits too long goes to the archive.',
  resume: 'Its waiting jobs go out again, within their limits.',
  retry: 'Its waiting jobs become due now, even under a Retry-After. Limits and the retry budget still hold.',
};

function describe({ source, destination }) {
  if (source && destination) return `the queue from “${source}” to “${destination}”`;
  return source ? `everything from “${source}”` : `everything to “${destination}”`;
}

async function act(action, selector) {
  if (!await confirm(`${sentence(action)} ${describe(selector)}?`, EFFECTS[action], sentence(action))) return;
  notify('info', `Waiting for the ${action}…`);
  try {
    const { message, unanswered, pauses } = await post(action, selector);
    const missed = unanswered.map(({ who, error }) => ` ${sentence(who)} did not answer: ${error}.`).join('');
    notify(missed || (action !== 'pause' && pauses.length > 0) ? 'warn' : 'good', message + missed);
  } catch (error) {
    notify('bad', `Could not ${action}: ${error.message}`);
  }
  reload();
}

export function actionButton(action, selector) {
  if (!may('operate')) return '';
  const label = `${sentence(action)} ${describe(selector)}`;
  return h('button', { 'data-action': action, 'aria-label': label, title: label, onclick: () => act(action, selector) }, sentence(action));
}

/** A pause that holds all of these queues. */
export function pauseOver({ source, destination }, pauses) {
  return pauses.find((pause) => (!pause.source || pause.source === source) && (!pause.destination || pause.destination === destination));
}

/** They act on these queues alone. A broader pause is lifted from its own row. */
export function actionButtons({ source, destination }, pauses) {
  const selector = { source, destination };
  const isPaused = pauses.some((pause) => (pause.source ?? '') === (source ?? '') && (pause.destination ?? '') === (destination ?? ''));
  return h('div.actions', actionButton(isPaused ? 'resume' : 'pause', selector), actionButton('retry', selector));
}

/** Names the pause that holds these queues, which may be a broader one, and leads to it. */
export function pauseNotice(selector, pauses, title) {
  const pause = pauseOver(selector, pauses);
  return pause && notice('info', h('b', title), ' There is a pause on ', link('queues', pause, describe(pause)), '. Jobs are still accepted, and expiry runs.');
}
