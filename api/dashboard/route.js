// The address holds the view and its filters, so whatever is on screen can be sent to a colleague.

export function queryString(params) {
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== null && value !== '');
  return given.length > 0 ? `?${new URLSearchParams(given)}` : '';
}

export const href = (view, params = {}) => `#/${view}${queryString(params)}`;

export function currentRoute() {
  const [, view, query] = location.hash.match(/^#\/([a-z]*)\??(.*)$/) ?? [];
  return { view: view || 'overview', params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Loads the view again, now. */
export const reload = () => dispatchEvent(new Event('centrifuge:reload'));
/** Draws the view again from what it has. */
export const redraw = () => dispatchEvent(new Event('centrifuge:redraw'));

/** Changes filters without a new entry in the browser's history. */
export function refine(changes) {
  const { view, params } = currentRoute();
  history.replaceState(null, '', href(view, { ...params, ...changes }));
  reload();
}
