import { at, post } from './api.js';
import { changer, confirmChange } from './confirm.js';
import { field, h, notice, patch } from './dom.js';
import { plural } from './format.js';

// foresee tries a change without making it. It returns the place in a dialog that tells what will come of the change,
// and a promise of how many letters that is. The promise fails, with the reason, where there is none to change.
export function foresee(path, body, whenStale) {
  const place = h('div.stack.outlook');
  const letters = post(path, { ...body, dry_run: true }).then(({ letters, freed, notes, outlook }) => {
    if (!letters) throw Object.assign(new Error(notes.join(' ')), { code: 'wrong_state' });
    patch(place, freed > 0 && h('p', `This frees ${plural(freed, 'held record')}.`),
      outlook?.replaying && !outlook.paused && h('p', 'A replay is running, and takes what becomes pending.'),
      notes.map((note) => h('p.notice.warn', note)));
    return letters;
  }).catch((error) => {
    if (error.code === 'wrong_state') whenStale();
    if (error.code !== 'store_unavailable') throw error;
    patch(place, notice('warn', 'What will come of this is not known.', error.message)); // Too many letters to go through in time.
  });
  return { place, letters };
}

// outcome is the notice of a change that has been made.
export function outcome(did, { letters, freed, corrected, notes, outlook }) {
  const said = !letters ? 'Nothing was changed.'
    : `${did} ${plural(letters, 'dead letter')}${corrected ? ' with a corrected value' : ''}${freed ? `, which frees ${plural(freed, 'held record')}` : ''}.`;
  const hindered = outlook && (outlook.waits || outlook.budget || outlook.unknown);
  return { tone: !letters || hindered ? 'warn' : 'good', message: [said, ...notes].join(' ') };
}

// resolvers are the buttons that redrive or discard the dead letters that which selects, as they were counted.
// counted has their count and its as_of. what names so many letters, and after is called once they have changed.
export function resolvers(spill, live, { which, counted, what, detail, label = '', kind, after }) {
  function ask(action, did, { text, ...rest }) {
    const path = at(spill, action.toLowerCase());
    const picked = { ...which, as_of: counted.as_of ?? '' };
    const title = (n) => `${action} ${what(n ?? counted.count)} in spill ${spill}?`;
    const { place, letters } = foresee(path, picked, after);
    confirmChange({
      ...rest, title: title(), path, ready: letters.then(title),
      text: [detail, h('p', text, !which.ids && ' A letter that dies after the count is left as it is.'), place],
      body: ({ reason }) => ({ ...picked, reason }),
      done: (answer) => {
        after();
        return outcome(did, answer);
      },
    });
  }
  return h('div.actions',
    changer(live, `Redrive${label}`, () => ask('Redrive', 'Redrove', {
      verb: 'Redrive', text: 'A redriven record becomes pending, and so do the records that it holds.',
    }), kind),
    changer(live, `Discard${label}`, () => ask('Discard', 'Discarded', {
      verb: 'Discard for good', danger: true,
      text: 'A discarded record is never delivered, and cannot be redriven. The later records of its key go on without it.',
      fields: [field('Reason', { name: 'reason', required: true, maxlength: 250 }, 'Kept with the dead letters, and in the audit trail.')],
    })));
}
