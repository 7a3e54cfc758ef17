// One pair in a list: its health, its settings and its last error.

import { h } from '../dom.js';
import { count, sentence } from '../format.js';
import { badge, facts, lastError, link, name, notice, when } from '../parts.js';
import { isTenant } from '../session.js';

const DISABLED_BY = { request: 'on request', gone: 'because it answered 410 Gone', failures: 'because it had failed for too long' };

const codes = (texts) => texts.length > 0 && h('span.line', texts.map((text) => h('code', text)));

function trouble({ disabled, disabled_at: at, disabled_by: cause, failing_since: since }) {
  if (disabled) return notice('warn', 'It was disabled ', when(at), ` ${DISABLED_BY[cause]}. Its events are kept, and can be sent once it is enabled.`);
  return since && notice('bad', 'It began to fail ', when(since), ', and no attempt has succeeded since.');
}

/** `extras` are further facts. */
export function pairEntry(pair, buttons, extras = []) {
  const { source, queue, types = [], former_secrets_until: graceEnd } = pair;
  const jobs = isTenant ? link('deliveries', { destination: pair.name }, 'Deliveries') : link('jobs', { source, destination: pair.name }, 'Jobs');
  return h('article.pair', { key: pair.name },
    h('div.heading', h('h3.line', name(pair.name), pair.health && pair.health !== 'unknown' && badge(pair.health), jobs), buttons),
    pair.unreadable && notice('bad', `${sentence(pair.unreadable)}.`),
    trouble(pair),
    facts([
      ['URL', pair.url && h('code', pair.url)],
      ['Event types', codes(types) || (!pair.shared && h('span.muted', 'None: it gets only what is addressed to it by name'))],
      ['Headers', codes(Object.keys(pair.headers ?? {}))],
      ['Limits', [pair.rate_limit, pair.max_concurrency && `${pair.max_concurrency} at once`].filter(Boolean).join(', ')],
      ['Old secret', graceEnd && ['Expires ', when(graceEnd)]],
      ['Waiting', queue?.length > 0 && count(queue.length)],
      ...extras,
      ['Last error', queue?.last_error && lastError(queue.last_error)],
    ]));
}
