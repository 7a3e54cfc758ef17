// What surrounds a tenant's views. Its reader is a customer of whoever runs Centrifuge, and knows nothing of that.

import { ApiError, get } from '../api.js';
import { h } from '../dom.js';
import { sentence } from '../format.js';
import { controls, logo, skipButton } from '../frame.js';
import { notice } from '../parts.js';
import { href } from '../route.js';
import { caller, setCaller, token } from '../session.js';
import * as deliveries from './deliveries.js';
import * as delivery from './delivery.js';
import * as endpoints from './endpoints.js';

export const views = { endpoints, deliveries, delivery };
export const title = 'Webhooks';
/** Tenants are many. */
export const refresh = 5_000;
const TABS = ['endpoints', 'deliveries'];

export async function identify() {
  if (!token()) throw new ApiError(401, 'this page needs a link');
  if (!caller) setCaller(await get('token'));
}

/** The token is all that a tenant may know of the service, and asking for it shows whether that is there. */
export const loadStatus = () => get('token');

export function topBar(view, _status, link) {
  const current = view === 'delivery' ? 'deliveries' : view;
  return [
    skipButton,
    h('a.brand', { href: href(TABS[0]) }, logo, title),
    caller && h('nav.few', { 'aria-label': 'Views' }, TABS.map((tab) => h('a', { href: href(tab), 'aria-current': tab === current && 'page' }, sentence(tab)))),
    h('span.account', { title: caller?.source }, h('bdi', caller?.source)),
    controls(caller && link),
  ];
}

export const warnings = (_status, replies) =>
  replies.some((reply) => reply?.unanswered?.length > 0) && notice('warn', 'A part of the service did not answer, so something may be missing here.');

export function locked() {
  return h('div.card.prompt', { role: 'alert' },
    h('h1', token() ? 'This link no longer works' : 'This page opens from a link'),
    h('p.muted', token() && 'It has expired or been revoked. Your endpoints are not affected. ', 'Go back to where you found the link, and get a new one.'));
}
