// One source's own destinations, its tokens and its erasure.

import { h } from '../dom.js';
import { eraseButton, erasureCard, loadErasure } from '../erasure.js';
import { counted } from '../format.js';
import { addButton, pairButtons } from '../pairs/actions.js';
import { listPairs } from '../pairs/api.js';
import { pairEntry } from '../pairs/entry.js';
import { card, heading, link, name, waitBadge } from '../parts.js';
import { askAndReplay } from '../replay.js';
import { may } from '../session.js';
import { loadTokens, tokenCard } from '../tokens.js';

export async function load({ source }) {
  if (!source || ['.', '..'].includes(source)) return {};
  const [pairs, tokens] = await Promise.all([listPairs(source), may('admin') && loadTokens(source)]);
  // An erasure begins by removing the pairs, and lets none be made until it has ended.
  return { pairs, tokens, erasure: pairs.total === 0 ? await loadErasure(source) : null };
}

function entry(pair) {
  return pairEntry(pair, may('edit') && pairButtons(pair, askAndReplay), [
    ['Lies over', pair.shared && ["The config's ", link('queues', { destination: pair.name }, name(pair.name))]],
    ['Waits for', pair.queue?.waiting && waitBadge(pair.queue)],
  ]);
}

export function draw({ pairs, erasure, tokens }, { source }) {
  if (!pairs) return heading('No such source', link('sources', {}, 'All sources'));
  const isOpen = erasure?.state !== 'running';
  const subtitle = [counted(pairs.total, 'destination'), ' · ', link('queues', { source }, 'Queues and outcomes'), ' · ', link('jobs', { source }, 'Jobs')];
  return [
    heading(name(source), subtitle, isOpen && may('admin') && [eraseButton(source), addButton(source)]),
    erasure && erasureCard(erasure),
    card('Destinations', null, pairs.total > 0 ? pairs.destinations.map(entry) : h('p.empty', 'It has no destination of its own.')),
    isOpen && tokens && tokenCard(source, tokens),
  ];
}
