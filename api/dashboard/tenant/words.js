// A delivery's states, as a tenant knows them.

import { h } from '../dom.js';
import { GIVEN_UP } from '../words.js';

export const REASONS = {
  refused: 'The endpoint refused it, so it was not tried again.',
  blocked: "The endpoint's address is not allowed.",
  expired: 'It could not be delivered in time.',
  exhausted: 'It used up its attempts.',
  overflow: 'Too many deliveries were waiting.',
  cancelled: 'It was cancelled.',
  disabled: 'The endpoint was disabled or removed.',
  unmatched: 'No endpoint takes events of this type.',
};

const STATES = { succeeded: ['good', 'Delivered'], executing: ['info', 'Sending'], 'awaiting-retry': ['warn', 'Retrying'] };
const UNSENT = ['cancelled', 'disabled', 'unmatched'];

export function stateBadge({ state, reason }) {
  const ended = UNSENT.includes(reason) ? ['plain', 'Not sent'] : ['bad', 'Failed'];
  const [tone, label] = GIVEN_UP.includes(state) ? ended : STATES[state] ?? ['plain', 'Waiting'];
  return h(`span.badge.${tone}`, label);
}

/** Tone and words for the state of a delivery's latest resending. */
export function resent(state) {
  if (state === 'succeeded') return ['good', 'Resent and delivered'];
  return GIVEN_UP.includes(state) ? ['warn', 'Resent, and failed again'] : ['info', 'Resent, and on its way'];
}
