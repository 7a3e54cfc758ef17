// Questions and announcements.

import { h, render } from './dom.js';

const dialog = document.getElementById('dialog');
const toast = document.getElementById('toast');
const TOAST_TIME = 8_000;

// An Enter that is held down would open a question and answer it too.
addEventListener('keydown', (event) => {
  if (event.repeat && event.key === 'Enter') event.preventDefault();
});

/** Resolves to whether the answer was yes. The browser keeps focus inside, and gives it back afterwards. */
export function confirm(title, text, verb) {
  render(dialog, h('h2', { id: 'dialog-title' }, title), h('p.muted', text), h('div.tools',
    h('button', { onclick: () => dialog.close() }, 'Back'),
    h('button.primary', { autofocus: true, onclick: () => dialog.close('yes') }, verb)));
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => { dialog.onclose = () => resolve(dialog.returnValue === 'yes'); });
}

// It was about the view that is left. A replay that runs says so again.
addEventListener('hashchange', () => render(toast));

let fading;
/** Good news fades; anything else stays until it is dismissed or replaced. Without a text it shows nothing. */
export function notify(tone, text, button) {
  const dismiss = () => render(toast);
  render(toast, text && h(`div.notice.${tone}`, h('span', text), button ?? h('button.quiet', { onclick: dismiss }, 'Dismiss')));
  clearTimeout(fading);
  if (tone === 'good') fading = setTimeout(dismiss, TOAST_TIME);
}
