// Questions and announcements.

import { h, render } from './dom.js';

const dialog = document.getElementById('dialog');
const toast = document.getElementById('toast');
const TOAST_TIME = 8_000;

// An Enter that is held down would open a question and answer it too.
addEventListener('keydown', (event) => {
  if (event.repeat && event.key === 'Enter') event.preventDefault();
});

export const dialogTitle = (title) => h('h2', { id: 'dialog-title' }, title);
export const redrawDialog = (...children) => render(dialog, children);
export const closeDialog = (answer) => dialog.close(answer);

let latest = Promise.resolve();
/**
 * Resolves to the answer that it is closed with. The browser keeps focus inside, and gives it back afterwards.
 * It waits for the one before, so that a late reply replaces no form or secret.
 */
export function openDialog(...children) {
  latest = latest.then(() => new Promise((resolve) => {
    render(dialog, children);
    dialog.returnValue = '';
    dialog.onclose = () => {
      render(dialog);
      resolve(dialog.returnValue);
    };
    dialog.showModal();
  }));
  return latest;
}

/** Resolves to whether the answer was yes. */
export async function confirm(title, text, verb, refusal = 'Back') {
  return 'yes' === await openDialog(dialogTitle(title), h('p.muted', text), h('div.tools',
    h('button', { onclick: () => closeDialog() }, refusal),
    h('button.primary', { autofocus: true, onclick: () => closeDialog('yes') }, verb)));
}

export function tell(title, ...children) {
  return openDialog(dialogTitle(title), children, h('div.tools', h('button.primary', { 'data-action': 'done', onclick: () => closeDialog() }, 'Done')));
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
