// What an operator and a tenant can do to a pair. A tenant knows it as an endpoint.

import { patch, post, put, remove } from '../api.js';
import { copyable } from '../copy.js';
import { confirm, notify, tell } from '../dialogs.js';
import { h } from '../dom.js';
import { ask, invalid } from '../form.js';
import { sentence } from '../format.js';
import { excerpt, httpStatus } from '../parts.js';
import { reload } from '../route.js';
import { isTenant } from '../session.js';
import { plainly } from '../words.js';
import { listPairs, pairPath } from './api.js';
import { changes, pairFields } from './fields.js';

const NOUN = isTenant ? 'endpoint' : 'destination';
const GRACES = [['24h', 'For 24 hours'], ['1h', 'For 1 hour'], ['7d', 'For 7 days'], ['0s', 'No longer: it has leaked']];

async function showSecret({ name, signing_secret: secret }) {
  reload();
  await tell(`The signing secret of “${name}”`,
    h('p.muted', 'Copy it now: it is shown only this once. With it, any Standard Webhooks library verifies that a request is genuine.'),
    copyable('secret', secret));
}

async function add(source) {
  const blank = isTenant ? { types: ['*'] } : {};
  const fields = pairFields(blank);
  const submit = async (values) => {
    const name = values.name.trim();
    if (['', '.', '..'].includes(name)) throw invalid('name', 'give it a name, such as orders');
    // A PUT would replace it.
    const { destinations } = await listPairs(source);
    if (destinations.some((pair) => pair.name === name)) throw invalid('name', `“${name}” exists already; edit that, or choose another name`);
    return put(pairPath({ source, name }), changes(fields, values, blank));
  };
  const pair = await ask({ title: `Add ${isTenant ? 'an' : 'a'} ${NOUN}`, fields, verb: 'Add', submit });
  if (pair?.signing_secret) await showSecret(pair);
}

async function edit(pair) {
  const fields = pairFields(pair);
  const submit = (values) => patch(pairPath(pair), changes(fields, values, pair));
  if (await ask({ title: `Edit “${pair.name}”`, fields, verb: 'Save', submit })) notify('good', 'Saved.');
}

async function test(pair) {
  notify('info', `Sending a test event to “${pair.name}”…`);
  const { succeeded, status, error, reply } = await post(`${pairPath(pair)}/test`, {});
  notify();
  await tell(succeeded ? 'The test event was delivered' : 'The test event was not delivered',
    h('p.line', h('bdi', pair.name), status && 'answered', httpStatus(status)),
    !status && error && h('p', h('bdi', `${sentence(plainly(error))}.`)),
    excerpt(reply));
}

async function rotate(pair) {
  const rotated = await ask({
    title: `Give “${pair.name}” a new secret?`,
    text: h('p.muted', 'For a while requests are signed with both secrets, so that the receiver can change over without refusing any.'),
    fields: [{ name: 'grace', label: 'The old secret stays valid', value: GRACES[0][0], choices: GRACES }],
    verb: 'Rotate secret',
    submit: (values) => post(`${pairPath(pair)}/rotate-secret`, values),
  });
  if (rotated) await showSecret(rotated);
}

async function disable(pair) {
  const text = 'Nothing more is sent to it. Its events are kept, and can be sent once it is enabled again.';
  if (await confirm(`Disable “${pair.name}”?`, text, 'Disable')) await patch(pairPath(pair), { disabled: true });
}

async function enable(pair, offerReplay) {
  const { replay } = await patch(pairPath(pair), { disabled: false });
  reload();
  // No later reply has the offer, so it is kept until it has been answered.
  const offer = () => offerReplay(replay).catch((error) => notify('warn', `It is enabled, but what it missed may not have been sent: ${error.message}.`,
    [h('button', { 'data-action': 'again', onclick: () => { notify(); offer(); } }, 'Try again'), h('button.quiet', { onclick: () => notify() }, 'Dismiss')]));
  if (replay) await offer();
}

async function removePair(pair) {
  const later = pair.shared ? "Later jobs go by the config's destination alone." : 'Nothing more is sent to it.';
  const text = `Its settings and secrets are deleted, and deliveries that still wait are given up. ${later}`;
  if (await confirm(`Remove “${pair.name}”?`, text, 'Remove')) await remove(pairPath(pair));
}

function button(tag, action, label, description, act) {
  const onclick = () => act().catch((error) => notify('bad', `Could not ${action} it: ${error.message}.`)).then(reload);
  return h(tag, { key: action, 'data-action': action, 'aria-label': description, onclick }, label);
}

export const addButton = (source) => button('button.primary', 'add', `Add ${NOUN}`, null, () => add(source));

/** `offerReplay` takes the filters for what a pair has missed while it was disabled. */
export function pairButtons(pair, offerReplay) {
  const one = (action, label, act, tag = 'button') => button(tag, action, label, `${label}: ${pair.name}`, () => act(pair, offerReplay));
  return h('div.tools',
    pair.disabled ? one('enable', 'Enable', enable, 'button.primary') : one('test', 'Send test', test),
    one('edit', 'Edit', edit),
    pair.signing_secrets && one('rotate', 'Rotate secret', rotate),
    !pair.disabled && one('disable', 'Disable', disable),
    one('remove', 'Remove', removePair));
}
