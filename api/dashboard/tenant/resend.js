// Sending again what was given up: one delivery, or all that an endpoint missed while it was disabled.

import { ApiError, get, post } from '../api.js';
import { confirm, notify } from '../dialogs.js';
import { h } from '../dom.js';
import { counted } from '../format.js';
import { listPairs } from '../pairs/api.js';
import { redraw } from '../route.js';
import { caller, may } from '../session.js';
import { GIVEN_UP } from '../words.js';
import { resent } from './words.js';

const POLL = 1_000;
/** How often it asks for a turn, and for the new delivery's end. */
const TRIES = 8;
/** A delivery is put away a little before it is marked as finished. */
const MARGIN = 60_000;

const pause = () => new Promise((resolve) => { setTimeout(resolve, POLL); });
const before = (time) => new Date(Date.parse(time) - MARGIN).toISOString();
const underWay = new Set();

export const latestResend = ({ replays }) => replays.find(({ state }) => state === 'succeeded') ?? replays.at(-1);

/** Counts that may lack something must not pass for all that there is. */
function whole(counts) {
  if (counts.problems.length > 0 || counts.unanswered?.length > 0) throw new ApiError(503, 'some of the kept events could not be read');
  return counts;
}

/** A source has one replay, and one count, at a time. */
async function start(filters, tries = TRIES) {
  try {
    return await post('replays', filters);
  } catch (error) {
    if (![409, 429].includes(error.status)) throw error;
    if (tries === 1) throw new ApiError(error.status, 'other deliveries are being resent; try again in a moment');
    return pause().then(() => start(filters, tries - 1));
  }
}

async function replay(filters) {
  let current = await start(filters);
  while (current.state === 'running') current = await pause().then(() => get(`replays/${current.id}`));
  if (current.state !== 'done') throw new ApiError(503, 'it was interrupted; try again');
  return current;
}

/** Resolves to the state of the new delivery, once that has ended or has been waited for long enough. */
async function outcome(id, earlier) {
  for (let tries = TRIES; ; tries--) {
    const state = (await get(`jobs/${id}`)).replays.find((other) => !earlier.includes(other.id))?.state ?? 'awaiting-scheduling';
    if (tries === 1 || state === 'succeeded' || GIVEN_UP.includes(state)) return state;
    await pause();
  }
}

const LATE = 'Later events with the same order key may have been delivered already. An endpoint that keeps only the latest state would then go back to an older one.';

async function resend(job, endedAt) {
  if (job.order_key && !await confirm('Resend it out of order?', LATE, 'Resend')) return undefined;
  const [{ destinations }, { replays }] = await Promise.all([listPairs(caller.source), get(`jobs/${job.id}`)]);
  if (destinations.some((pair) => pair.name === job.destination && pair.disabled)) return notify('warn', `“${job.destination}” is disabled. Enable it first, under Endpoints.`);
  notify('info', 'Resending…');
  // The later the start, the less of the archive is read. Only an outage puts a delivery there long before its end.
  for (const since of new Set([endedAt, job.created_at].map(before))) {
    const counts = await replay({ id: job.id, since });
    const { published, already_delivered: delivered, still_waiting: waiting } = counts;
    if (published + delivered + waiting === 0 && whole(counts)) continue;
    // A list is not searched again by itself, so its row is told.
    job.replayed = delivered > 0 ? 'succeeded' : waiting > 0 ? 'awaiting-scheduling' : await outcome(job.id, replays.map(({ id }) => id));
    const [tone, words] = resent(job.replayed);
    return notify(tone, `${words}.`);
  }
  return notify('warn', 'It cannot be resent, because its content is no longer kept.');
}

/** A delivered event's content is not kept, and somebody has decided against a cancelled one. */
export function resendButton(job, endedAt) {
  if (!may('edit') || !job.reason || job.reason === 'cancelled' || (job.replayed && !GIVEN_UP.includes(job.replayed))) return '';
  const onclick = async () => {
    if (underWay.has(job.id)) return;
    underWay.add(job.id);
    redraw();
    await resend(job, endedAt).catch((error) => notify('bad', `Could not resend it: ${error.message}.`));
    underWay.delete(job.id);
    redraw();
  };
  return h('button', { 'data-action': 'resend', 'aria-disabled': String(underWay.has(job.id)), onclick }, 'Resend');
}

export async function offerMissed(filters) {
  notify('info', 'It is enabled. Counting the events that it missed…');
  const counts = await start({ ...filters, dry_run: true });
  const { matched, ordered } = counts.matched > 0 ? counts : whole(counts);
  if (matched === 0) return notify('good', 'It is enabled, and has missed nothing.');
  notify();
  const text = `“${filters.destination}” is enabled again. If you do not send them now, you can resend each one under Deliveries.${ordered > 0 ? ` ${LATE}` : ''}`;
  if (!await confirm(`Send the ${counted(matched, 'event')} that it missed?`, text, 'Send', 'Not now')) return undefined;
  notify('info', 'Resending…');
  return notify('good', `${counted(whole(await replay(filters)).published, 'event')} resent.`);
}
