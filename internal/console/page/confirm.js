import { post } from './api.js';
import { field, h, notice, patch, remembered } from './dom.js';
import { clock, sentence } from './format.js';

// confirmChange asks before it posts to path. body turns the form's values into the request, and
// done turns the answer into a sentence. A refusal is shown in the dialog, which stays open.
export function confirmChange({ title, text, fields = [], verb, danger, path, body = () => ({}), done }) {
  const problem = h('div', { role: 'alert' });
  const cancel = h('button', { type: 'button', autofocus: fields.length === 0, onclick: () => dialog.close() }, 'Cancel');
  const submit = h(`button.${danger ? 'danger' : 'primary'}`, { type: 'submit' }, verb);
  const form = h('form', h('h2', { id: 'question' }, title), text, fields,
    field('Your name', { name: 'by', maxlength: 60, value: remembered('localStorage', 'by') }, 'Optional, for the audit trail.'),
    problem, h('div.actions', cancel, submit));
  const dialog = h('dialog', { 'aria-labelledby': 'question', onclose: () => dialog.remove(), oncancel: () => !submit.disabled }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(form));
    submit.disabled = cancel.disabled = true;
    patch(problem, h('p.note', 'Working…'));
    try {
      const answer = await post(path, { ...body(values), by: remembered('localStorage', 'by', values.by) });
      dialog.close();
      tell('good', done(answer));
    } catch (error) {
      patch(problem, notice('bad', 'It failed.', sentence(error.message)));
      if (!dialog.open) tell('bad', sentence(error.message));
      submit.disabled = cancel.disabled = false;
    }
  };
  document.body.append(dialog);
  dialog.showModal();
}

export function tell(tone, message) {
  const place = document.getElementById('done');
  patch(place, notice(tone, clock(Date.now()), h('span', message), h('button.quiet', { onclick: () => patch(place) }, 'Dismiss')));
}

// changer is a button that changes something, and is off where nothing can be changed.
export function changer(live, label, onclick, kind = '') {
  const why = live.readOnly ? 'This console is read-only' : live.stale && 'The spill cannot be read just now';
  return h(`button.${kind}`, { type: 'button', disabled: Boolean(why), title: why, onclick }, label);
}
