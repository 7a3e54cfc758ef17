// A pair's settings as the fields of a form, and what was typed there as the body of a request.

import { invalid } from '../form.js';
import { isTenant } from '../session.js';

const MASK = '***';
const LISTS = ['types', 'retry_statuses', 'discard_statuses'];
/** Key, label, example. */
const LIMITS = [['rate_limit', 'Rate limit', '50/s'], ['max_concurrency', 'Requests at once', '10']];
const TIMING = [['timeout', 'Timeout', '10s'], ['expire_after', 'Give up after', '1h'], ['max_attempts', 'Most attempts', '20']];
const RETRIES = [
  ['method', 'Method', 'PUT'], ['backoff_min', 'Shortest backoff', '1s'], ['backoff_max', 'Longest backoff', '10m'],
  ['backoff_coefficient', 'Backoff coefficient', '2'], ['retry_statuses', 'Statuses to retry', '404, 409'], ['discard_statuses', 'Statuses to discard', '501'],
];

const textOf = (value) => [value ?? []].flat().join(', ');
const settings = (rows, pair, more) => rows.map(([name, label, example]) => ({ name, label, value: textOf(pair[name]), placeholder: `such as ${example}`, more }));
const storedName = (pair, header) => Object.keys(pair.headers ?? {}).find((name) => name.toLowerCase() === header.toLowerCase());

/** `pair` has no name while it is new. */
export function pairFields(pair) {
  const isNew = !pair.name;
  const url = {
    name: 'url', label: 'URL', value: pair.url ?? '', placeholder: 'https://example.com/webhooks', inputmode: 'url', required: isTenant || !isNew,
    hint: pair.url?.includes(MASK) ? `${MASK} hides a part. Leave the URL as it is, or give all of it.`
      : isNew && !isTenant && "Leave it empty to lay these settings over the config's destination of this name.",
  };
  return [
    isNew && { name: 'name', label: 'Name', placeholder: 'such as orders', required: true },
    !pair.shared && url,
    { name: 'types', label: 'Event types', lines: 2, value: textOf(pair.types), hint: 'With commas between them: order.paid, invoice.*. A * alone means all, and an empty field none.' },
    {
      name: 'headers', label: 'Headers', lines: 2, placeholder: 'Authorization: Bearer …',
      value: Object.entries(pair.headers ?? {}).map(([name, value]) => `${name}: ${value}`).join('\n'),
      hint: `Optional; one on each line. A saved value is shown as ${MASK}, and stays if you leave that.`,
    },
    ...settings([...LIMITS, ...TIMING, ...(isTenant ? [] : RETRIES)], pair, true),
  ].filter(Boolean);
}

/** What a source's own token may set on a shared destination. */
export function guestFields(pair) {
  const header = (name) => ({
    name: `headers.${name}`, label: name, value: storedName(pair, name) ? MASK : '', onfocus: ({ target }) => target.select(),
    hint: storedName(pair, name) ? `${MASK} stands for the saved value. Replace it, or empty the field to remove it.` : 'It is never shown again.',
  });
  return [...pair.source_headers.map(header), ...settings(LIMITS, pair, pair.source_headers.length > 0)];
}

/** Typing beside the mask would store the mask as part of a key. */
function headerValue(key, text) {
  if (text !== MASK && (text.startsWith(MASK) || text.endsWith(MASK))) throw invalid(key, `replace the ${MASK} with the whole value`);
  return text;
}

function readHeaders(text, pair) {
  const given = new Map();
  for (const line of text.split('\n').filter((one) => one.trim())) {
    const [, name, value] = line.match(/^\s*([^:\s]+)\s*:(.*)$/s) ?? [];
    if (!name) throw invalid('headers', 'write each line as Name: value');
    if (given.has(name.toLowerCase())) throw invalid('headers', `${name} is there twice`);
    given.set(name.toLowerCase(), [name, headerValue(`headers.${name}`, value.trim())]);
  }
  const removed = Object.keys(pair.headers ?? {}).filter((name) => !given.has(name.toLowerCase()));
  return Object.fromEntries([...removed.map((name) => [name, null]), ...given.values()]);
}

/** Of a pair that exists, only the fields that were changed: someone else may have changed the others meanwhile. */
export function changes(fields, values, pair) {
  const body = {};
  for (const { name, value } of fields) {
    const text = values[name].trim();
    if (name === 'name' || text === (pair.name ? value : '')) continue;
    if (name === 'headers') body.headers = readHeaders(text, pair);
    else if (name.startsWith('headers.')) body.headers = { ...body.headers, [name.slice('headers.'.length)]: headerValue(name, text) || null };
    else if (!text) body[name] = null;
    else body[name] = LISTS.includes(name) ? text.split(/[,;\n]/).map((item) => item.trim()).filter(Boolean) : text;
  }
  return body;
}
