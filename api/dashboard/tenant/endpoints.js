// Where are my events sent?

import { patch, put } from '../api.js';
import { notify } from '../dialogs.js';
import { h } from '../dom.js';
import { ask } from '../form.js';
import { addButton, pairButtons } from '../pairs/actions.js';
import { listPairs, pairPath } from '../pairs/api.js';
import { pairEntry } from '../pairs/entry.js';
import { changes, guestFields } from '../pairs/fields.js';
import { card, heading } from '../parts.js';
import { reload } from '../route.js';
import { caller, may } from '../session.js';
import { offerMissed } from './resend.js';

export async function load() {
  return { pairs: await listPairs(caller.source) };
}

async function setKey(pair) {
  const fields = guestFields(pair);
  const submit = async (values) => {
    // A PUT would drop what was saved since this page was drawn.
    const exists = (await listPairs(pair.source)).destinations.some(({ name }) => name === pair.name);
    return (exists ? patch : put)(pairPath(pair), changes(fields, values, pair));
  };
  if (await ask({ title: `Your settings for “${pair.name}”`, fields, verb: 'Save', submit })) notify('good', 'Saved.');
  reload();
}

function integration(pair) {
  const takesKey = pair.source_headers.length > 0;
  const button = h('button', { 'data-action': 'key', onclick: () => setKey(pair) }, takesKey ? 'Set your key' : 'Set limits');
  return pairEntry(pair, may('edit') && button, [['Your key', takesKey && !pair.headers && h('span.muted', 'Not set')]]);
}

/** The shared destinations that it has settings for, and those that it may have some for. */
function integrations({ destinations, open_destinations: open }) {
  const unset = Object.entries(open).filter(([name]) => !destinations.some((pair) => pair.name === name))
    .map(([name, headers]) => ({ source: caller.source, name, shared: true, source_headers: headers }));
  return [...destinations.filter((pair) => pair.shared), ...unset].sort((one, other) => one.name.localeCompare(other.name));
}

export function draw({ pairs }) {
  const [own, shared] = [pairs.destinations.filter((pair) => !pair.shared), integrations(pairs)];
  const whenEmpty = h('p.empty', 'You have no endpoint yet.', may('edit') && ' Add one, and your events are sent to it.');
  return [
    heading('Endpoints', ['Your events are sent to these addresses, signed.', !may('edit') && ' This link lets you look, but not change anything.'],
      may('edit') && addButton(caller.source)),
    card(null, null, own.length > 0 ? own.map((pair) => pairEntry(pair, may('edit') && pairButtons(pair, offerMissed))) : whenEmpty),
    shared.length > 0 && card('Integrations', h('span.muted', 'Services that can get your events under your own key.'), shared.map(integration)),
  ];
}
