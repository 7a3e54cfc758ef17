// Whose page this is, with which token, and what that token may do.
//
// A tab keeps an operator's token and a source's apart, and the address says which of them a page uses.

import { currentRoute, href } from './route.js';

const [OPERATOR_TOKEN, SOURCE_TOKEN] = ['centrifuge.token', 'centrifuge.source-token'];
const TENANT_VIEWS = ['endpoints', 'deliveries', 'delivery'];
const RIGHTS = { operate: ['operate', 'admin'], edit: ['edit', 'admin'], admin: ['admin'] };

export const isSourceToken = (text) => /^cfs_[!-~]+$/.test(text);
const isTenantAddress = () => TENANT_VIEWS.includes(currentRoute().view);

/** Moves a link's token out of the address and the tab's history. A damaged link must not open the last one's page. */
function takeLink() {
  const [, text] = location.hash.match(/^#token=(.*)$/) ?? [];
  if (text === undefined) return false;
  if (isSourceToken(text)) sessionStorage.setItem(SOURCE_TOKEN, text);
  else sessionStorage.removeItem(SOURCE_TOKEN);
  history.replaceState(null, '', href(TENANT_VIEWS[0]));
  return true;
}

takeLink();
export const isTenant = isTenantAddress();
const KEY = isTenant ? SOURCE_TOKEN : OPERATOR_TOKEN;

// Loading the page again drops all that was shown to, or begun by, the one before.
addEventListener('hashchange', (event) => {
  if (!takeLink() && isTenantAddress() === isTenant) return;
  event.stopImmediatePropagation();
  location.reload();
});

export const token = () => sessionStorage.getItem(KEY);
export const setToken = (text) => sessionStorage.setItem(KEY, text);
export const linkFor = (text) => `${location.origin}${location.pathname}${location.search}#token=${text}`;

export function signOut() {
  sessionStorage.removeItem(KEY);
  location.reload();
}

/** A tenant who has strayed to an operator's address is led back, and not asked for the API token. */
export function returnTenant() {
  const hasStrayed = token() === null && sessionStorage.getItem(SOURCE_TOKEN) !== null;
  if (hasStrayed) location.replace(href(TENANT_VIEWS[0]));
  return hasStrayed;
}

/** The reply to `GET /v1/token`. */
export let caller = null;
export const setCaller = (reply) => { caller = reply; };
export const may = (right) => RIGHTS[right].includes(caller?.role);
