// Numbers, times and shell words, as people read them.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const count = (number) => whole.format(number);
export const compact = (number) => short.format(Math.round(number * 100) / 100);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);

export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${compact(size / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

export function duration(seconds) {
  const total = Math.max(0, Math.round(seconds));
  for (const [size, unit, part, partUnit] of [[86_400, 'd', 3_600, 'h'], [3_600, 'h', 60, 'm'], [60, 'm', 1, 's']]) {
    const rest = Math.floor((total % size) / part);
    if (total >= size) return `${Math.floor(total / size)}${unit}${rest > 0 ? ` ${rest}${partUnit}` : ''}`;
  }
  return `${total}s`;
}

export const delay = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : seconds < 60 ? `${compact(seconds)} s` : duration(seconds));

let skew = 0;
/** Ages are measured on the server's clock, which a laptop's may be far from. */
export const setServerTime = (timestamp) => { skew = Date.parse(timestamp) - Date.now(); };
export const now = () => Date.now() + skew;
export const secondsSince = (timestamp) => (now() - Date.parse(timestamp)) / 1000;

export function relative(timestamp) {
  const seconds = secondsSince(timestamp);
  if (Math.abs(seconds) < 1) return seconds < 0 ? 'now' : 'just now';
  return seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
}

/** In UTC, as the logs and the archive are. */
export const clock = (time) => new Date(time).toISOString().slice(11, 19);
export const dayAndHour = (time) => new Date(time).toISOString().slice(5, 16).replace('T', ' ');
export const moment = (time) => `${new Date(time).toISOString().slice(0, 23).replace('T', ' ')} UTC`;

export function shellWord(text) {
  if (/^[\w@%+=:,./-]+$/.test(text)) return text;
  if (!/\p{C}/u.test(text)) return `'${text.replaceAll("'", "'\\''")}'`;
  // A line break or an escape must not reach a terminal as itself.
  const hex = (byte) => `\\x${byte.toString(16).padStart(2, '0')}`;
  return `$'${text.replace(/[\p{C}'\\!]/gu, (character) => [...new TextEncoder().encode(character)].map(hex).join(''))}'`;
}

export const isId = (text) => /^[0-9A-Za-z]{27}$/.test(text);
