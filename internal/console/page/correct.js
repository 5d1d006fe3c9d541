import { at } from './api.js';
import { confirmChange } from './confirm.js';
import { field, h } from './dom.js';
import { bytes, sentence } from './format.js';
import { foresee, outcome } from './resolve.js';

const base64 = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result.split(';base64,')[1] ?? '');
  reader.onerror = () => reject(new Error(`${file.name} cannot be read: ${reader.error.message}`));
  reader.readAsDataURL(file);
});

// correct asks for a dead letter's new value, and redrives the letter with it. after is called once the letter has changed.
export function correct(spill, { id, as_of, editable }, after) {
  const title = `Correct and redrive ${id} in spill ${spill}?`;
  const box = editable.text != null && h('textarea.editor', { name: 'text', rows: 8, spellcheck: 'false', autocapitalize: 'off', autocorrect: 'off' });
  if (box) box.value = editable.text;
  const { place, letters } = foresee(at(spill, 'redrive'), { ids: [id], as_of }, after);

  async function newValue({ file }) {
    const text = box && box.value.replaceAll('\n', editable.crlf ? '\r\n' : '\n');
    const edited = box && text !== editable.text;
    if (file.name && edited) throw new Error('The text is edited and a file is chosen too. Cancel, and give only one of them.');
    if (edited) return { text };
    if (!file.name) throw new Error('The value is as it was. Edit it, or choose a file. To send it as it is, cancel and redrive.');
    if (file.size > editable.max_bytes) throw new Error(`The file is larger than ${bytes(editable.max_bytes)}. That needs a terminal: give it to spillway dlq redrive, with --bytes-file.`);
    return { bytes: await base64(file) };
  }

  confirmChange({
    title, ready: letters.then(() => title), verb: 'Correct and redrive', path: at(spill, 'dead-letters', id, 'correct'),
    text: [h('p', 'The new value is sent in the place of the old, with a new idempotency key. The original stays in the store.'), place],
    fields: [
      box ? h('label.field', h('span', 'New value'), box,
        h('small', editable.schema ? 'This is the value as JSON. It is encoded again with its schema.' : 'It is sent exactly as it stands here. JSON must stay JSON.',
          editable.crlf && ' Its lines end with CRLF, and so will any that you add.'))
        : h('p.notice', `The value cannot be edited here. ${sentence(editable.why_not)} Download it, change it, and choose that file.`),
      field(box ? 'Or a file' : 'File', { name: 'file', type: 'file', required: !box }, `Its exact bytes become the value, unchecked. ${bytes(editable.max_bytes)} at most.`),
    ],
    body: async (values) => ({ ...await newValue(values), as_of }),
    done: (answer) => {
      after();
      if (!answer.corrected) answer.notes.unshift('The new value is the same as the old.');
      return outcome('Redrove', answer);
    },
  });
}
