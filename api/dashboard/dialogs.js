// Questions and announcements.

import { h, render } from './dom.js';

const dialog = document.getElementById('dialog');
const toast = document.getElementById('toast');
const TOAST_TIME = 8_000;

/** Resolves to whether the answer was yes. The browser keeps focus inside, and gives it back afterwards. */
export function confirm(title, text, verb) {
  render(dialog, h('h2', { id: 'dialog-title' }, title), h('p.muted', text), h('div.tools',
    h('button', { onclick: () => dialog.close() }, 'Back'),
    h('button.primary', { autofocus: true, onclick: () => dialog.close('yes') }, verb)));
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => { dialog.onclose = () => resolve(dialog.returnValue === 'yes'); });
}

let fading;
/** Good news fades; anything else stays until it is dismissed. */
export function notify(tone, text) {
  const dismiss = () => render(toast);
  render(toast, h(`div.notice.${tone}`, h('span', text), h('button.quiet', { onclick: dismiss }, 'Dismiss')));
  clearTimeout(fading);
  if (tone === 'good') fading = setTimeout(dismiss, TOAST_TIME);
}
