// A search for jobs, page by page.

import { get } from './api.js';
import { h } from './dom.js';
import { PAGE, turnPage } from './parts.js';

/** Requests made in a row while the API finds nothing and has more to read. */
const ROUNDS = 5;

export async function searchJobs(filters, after) {
  let page = { jobs: [], next: after };
  for (let round = 0; round === 0 || (round < ROUNDS && page.next && page.jobs.length === 0); round++) {
    page = await get('jobs', { ...filters, after: page.next, limit: PAGE });
  }
  return page;
}

export function searchPager({ next }, { after }) {
  return (next || after) && h('div.pager',
    after && h('button', { onclick: () => turnPage({ after: null }) }, 'Newest'),
    next && h('button', { onclick: () => turnPage({ after: next }) }, 'Older'));
}
