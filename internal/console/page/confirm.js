import { post } from './api.js';
import { field, h, notice, patch, remembered } from './dom.js';
import { sentence } from './format.js';
import { noticesHere } from './notices.js';

// confirmChange asks before it posts to path. body turns the form's values into the request, and
// done turns the answer into a sentence, or into a tone and a message. A refusal is shown in the dialog, which stays open.
// If ready is given, nothing can be confirmed until it has resolved, to the title that is then asked.
// holds tells from the spill's live data whether the notice is still true, and reword makes a sentence of a refusal.
export function confirmChange({ title, ready, text, fields = [], verb, danger, path, body = () => ({}), done, holds, reword = sentence }) {
  const showNotice = noticesHere(holds); // The tab may be at another spill when the answer comes.
  const problem = h('div', { role: 'alert' });
  const cancel = h('button', { type: 'button', autofocus: fields.length === 0, onclick: () => dialog.close() }, 'Cancel');
  const submit = h(`button.${danger ? 'danger' : 'primary'}`, { type: 'submit' }, verb);
  const question = h('h2', { id: 'question' }, title);
  const form = h('form', question, text, fields,
    field('Your name', { name: 'by', maxlength: 60, value: remembered('localStorage', 'by') }, 'Optional, for the audit trail.'),
    problem, h('div.actions', cancel, submit));
  const dialog = h('dialog', { 'aria-labelledby': 'question', onclose: () => dialog.remove(), oncancel: () => !cancel.disabled }, form);
  if (ready) {
    submit.disabled = true;
    patch(problem, h('p.note', 'Counting…'));
    ready.then((counted) => {
      patch(question, counted);
      patch(problem);
      submit.disabled = false;
    }, (error) => patch(problem, notice('bad', 'Nothing can be changed.', sentence(error.message))));
  }
  form.onsubmit = async (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(form));
    submit.disabled = cancel.disabled = true;
    patch(problem, h('p.note', 'Working…'));
    try {
      const answer = await post(path, { ...await body(values), by: remembered('localStorage', 'by', values.by) });
      dialog.close();
      const told = done(answer);
      showNotice(told.tone ?? 'good', told.message ?? told);
    } catch (error) {
      patch(problem, notice('bad', 'It failed.', reword(error.message)));
      problem.scrollIntoView({ block: 'nearest' });
      if (!dialog.open) showNotice('bad', `${question.textContent} It failed: ${sentence(error.message)}`);
      submit.disabled = cancel.disabled = false;
    }
  };
  document.body.append(dialog);
  dialog.showModal();
}

// closeDialogs drops the questions that are open. A change that has been confirmed goes on, and tells its result.
export function closeDialogs() {
  for (const dialog of document.querySelectorAll('dialog')) {
    dialog.close();
    dialog.remove();
  }
}

export const showNotice = (tone, message) => noticesHere()(tone, message);

// changer is a button that changes something, and is off where nothing can be changed.
export function changer(live, label, onclick, kind = '') {
  const why = live.readOnly ? 'This console is read-only' : live.stale && 'The spill cannot be read just now';
  return h(`button.${kind}`, { type: 'button', disabled: Boolean(why), title: why, onclick }, label);
}
