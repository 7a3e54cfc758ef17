// What happened to one delivery?

import { get } from '../api.js';
import { h } from '../dom.js';
import { counted, isId, moment, sentence } from '../format.js';
import { card, excerpt, facts, heading, httpStatus, link, name, notice, when } from '../parts.js';
import { plainly } from '../words.js';
import { latestResend, resendButton } from './resend.js';
import { REASONS, resent, stateBadge } from './words.js';

export async function load({ id }) {
  if (!isId(id)) return {};
  return { job: await get(`jobs/${id}`).catch((error) => ([400, 404].includes(error.status) ? null : Promise.reject(error))) };
}

function attempt({ state, attempt: number, at, status, error, excerpt: reply }) {
  const succeeded = state === 'succeeded';
  return h(succeeded ? 'li.good' : 'li.bad',
    h('p.line', h('b', `Attempt ${number} ${succeeded ? 'succeeded' : 'failed'}`), httpStatus(status), h('time.muted.small', moment(at))),
    !status && error && h('p', h('bdi', sentence(plainly(error)))),
    excerpt(reply));
}

function timeline({ transitions, state, reason, attempts, waiting, waiting_for: earlier }) {
  // The steps by which a delivery is given up may repeat its last reply.
  const ended = transitions.filter((step) => step.attempt > 0 && (step.status || step.error))
    .filter((step, index, all) => step.attempt !== all[index - 1]?.attempt);
  const due = transitions.at(-1)?.retry_at;
  const own = state === 'executing' ? `Attempt ${attempts} is under way.` : due ? ['The next attempt is due ', when(due), '.'] : 'It waits for its turn.';
  const next = waiting ? ['It waits for ', earlier ? link('delivery', { id: earlier }, 'an earlier delivery') : 'an earlier delivery', ' with the same order key.'] : own;
  return h('ol.timeline', ended.map(attempt), state !== 'succeeded' && h('li.plain', h('p.muted', REASONS[reason] ?? next)));
}

export function draw({ job }) {
  if (!job) return heading('Delivery not found', ['It may be too old. ', link('deliveries', {}, 'All deliveries')]);
  const again = latestResend(job);
  const [tone, words] = again ? resent(again.state) : [];
  return [
    heading(['Delivery', stateBadge(job)], [counted(job.attempts, 'attempt'), ' · created ', when(job.created_at)],
      resendButton({ ...job, replayed: again?.state }, job.finished_at ?? job.transitions.at(-1).at)),
    again && notice(tone, h('b', `${words}. `), link('delivery', { id: again.id }, 'See that delivery')),
    h('div.split', card('Attempts', null, timeline(job)), card('Details', null, facts([
      ['Endpoint', job.destination && link('deliveries', { destination: job.destination }, name(job.destination))],
      ['Event type', job.type && h('code', job.type)],
      ['Event', h('code', job.idempotency_key)],
      ['Order key', job.order_key && h('code', job.order_key)],
      ['Created', moment(job.created_at)],
      ['Resent from', job.replay_of && link('delivery', { id: job.replay_of }, 'An earlier delivery')],
    ]))),
  ];
}
