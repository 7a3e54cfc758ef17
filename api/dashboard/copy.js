// Text that is there to be copied.

import { h } from './dom.js';

const CONFIRMATION_TIME = 3_000;

/** The button itself answers, since a toast would lie behind a dialog. */
export function copyable(id, text, ...buttons) {
  const onclick = async ({ target }) => {
    getSelection().selectAllChildren(target.previousSibling);
    // There is no clipboard API on plain HTTP, other than on localhost.
    const isCopied = await (navigator.clipboard?.writeText(text) ?? Promise.reject()).then(() => true, () => document.execCommand('copy'));
    target.firstChild.data = isCopied ? 'Copied' : 'Selected';
    setTimeout(() => { target.firstChild.data = 'Copy'; }, CONFIRMATION_TIME);
  };
  return h('div.command', h('code', { id }, text), h('button', { 'aria-live': 'polite', onclick }, 'Copy'), buttons);
}
