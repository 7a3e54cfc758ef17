// A form in the dialog, where no refresh of the view reaches what is being typed.
//
// A field is `{name, label, value, hint, choices, lines, more, ...attributes}`. Those with `more` are folded away.

import { ApiError } from './api.js';
import { closeDialog, dialogTitle, notify, openDialog, redrawDialog } from './dialogs.js';
import { h } from './dom.js';
import { sentence } from './format.js';

/** In the API's own form, so that both are shown alike. */
export const invalid = (field, cause) => new ApiError(400, `${field}: ${cause}`);

/** A refusal begins with its key, which may lie within a field: `types[2]`, `headers.X-Name`. */
function blame(fields, { status, message }) {
  const [, key = '', cause] = ([400, 403].includes(status) && message.match(/^(\S+): (.*)$/s)) || [];
  const exact = fields.find(({ name }) => name.toLowerCase() === key.toLowerCase());
  if (exact) return { field: exact.name, text: cause };
  const outer = fields.find(({ name }) => name === key.split(/[.[]/)[0]);
  if (!outer) return { text: message };
  const part = key.slice(outer.name.length);
  return { field: outer.name, text: part.startsWith('.') ? `${part.slice(1)}: ${cause}` : cause };
}

function field({ name, label, value, hint, choices, lines, more: _, ...attributes }, fault) {
  const isBlamed = fault?.field === name;
  const props = { name, autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false', 'aria-invalid': isBlamed && 'true', ...attributes };
  const options = choices?.map(([choice, text]) => h('option', { value: choice }, text));
  return h('label.field', { key: name }, h('b', label),
    lines ? h('textarea', { ...props, rows: lines }, value) : h(choices ? 'select' : 'input', { ...props, value }, options),
    isBlamed && h('span.fault.bad', { role: 'alert' }, sentence(fault.text)),
    hint && h('span.muted.small', hint));
}

/** Stays open until `submit(values)` succeeds, and resolves to its result; or to nothing, if it is left. */
export async function ask({ title, text, fields, verb, isDangerous, submit }) {
  let pending = null;
  let result;
  const folded = fields.filter(({ more }) => more);
  const draw = (fault) => h('form', { onsubmit }, dialogTitle(title), text,
    fields.filter(({ more }) => !more).map((one) => field(one, fault)),
    folded.length > 0 && h('details', h('summary', 'More settings'), h('div.fields', folded.map((one) => field(one, fault)))),
    fault && !fault.field && h('p.notice.bad', { role: 'alert' }, `${sentence(fault.text)}.`),
    h('div.tools', h('button', { type: 'button', onclick: () => closeDialog() }, 'Cancel'),
      h(isDangerous ? 'button.danger' : 'button.primary', { type: 'submit', 'aria-disabled': String(pending !== null) }, verb)));

  async function send(form) {
    try {
      result = await submit(Object.fromEntries(new FormData(form)));
      if (form.isConnected) closeDialog();
    } catch (error) {
      pending = null;
      if (!form.isConnected) {
        notify('bad', `“${verb}” failed: ${error.message}.`);
        return;
      }
      redrawDialog(draw(blame(fields, error)));
      const blamed = form.querySelector('[aria-invalid]');
      blamed?.closest('details')?.setAttribute('open', '');
      blamed?.focus();
    }
  }
  function onsubmit(event) {
    event.preventDefault();
    if (pending) return;
    pending = Promise.resolve(event.target).then(send);
    redrawDialog(draw());
  }

  await openDialog(draw());
  // A change that is under way is made even if the dialog is left, and its reply may hold a secret.
  await pending;
  return result;
}
