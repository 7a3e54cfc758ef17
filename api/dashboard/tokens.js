// A source's tokens, each of which opens the tenant's own page.

import { get, post, remove } from './api.js';
import { copyable } from './copy.js';
import { confirm, notify, tell } from './dialogs.js';
import { h } from './dom.js';
import { ask } from './form.js';
import { relative, sentence } from './format.js';
import { sourcePath } from './pairs/api.js';
import { card, table, when } from './parts.js';
import { reload } from './route.js';
import { linkFor } from './session.js';

const FIELDS = [
  { name: 'role', label: 'Role', value: 'read', choices: [['read', 'Read: see endpoints and deliveries'], ['edit', 'Edit: also change endpoints, and resend']] },
  { name: 'expires_in', label: 'Lifetime', value: '1h', required: true, hint: 'Such as 15m, 1h or 7d.' },
];

const path = (source) => `${sourcePath(source)}/tokens`;
export const loadTokens = (source) => get(path(source));

async function makeLink(source) {
  const made = await ask({ title: `Make a link for “${source}”`, fields: FIELDS, verb: 'Make link', submit: (values) => post(path(source), values) });
  if (!made) return;
  reload();
  const link = linkFor(made.token);
  await tell(`The link for “${source}”`,
    h('p.muted', `Copy it now: it is shown only this once. Whoever has it can ${made.role} this source's page. It expires ${relative(made.expires_at)}.`),
    copyable('link', link, h('a.button', { href: link, target: '_blank', rel: 'noreferrer' }, 'Open')));
}

async function revoke({ source, id }) {
  if (!await confirm(`Revoke the token ${id}?`, 'Its link stops working at once.', 'Revoke')) return;
  await remove(`${path(source)}/${encodeURIComponent(id)}`).catch((error) => notify('bad', `Could not revoke it: ${error.message}`));
  reload();
}

const COLUMNS = [
  ['Token', ({ id }) => h('code', id)],
  ['Role', ({ role }) => sentence(role)],
  ['Expires', (token) => when(token.expires_at), 'wide'],
  ['Actions', (token) => h('button', { 'data-action': 'revoke', 'aria-label': `Revoke ${token.id}`, onclick: () => revoke(token) }, 'Revoke'), 'end'],
];

export function tokenCard(source, { tokens }) {
  return card("Links to the tenant's own page", h('button', { 'data-action': 'link', onclick: () => makeLink(source) }, 'Make a link'),
    table(COLUMNS, tokens, ({ id }) => id, 'It has no token that is still valid.'));
}
