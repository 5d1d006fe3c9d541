import { at } from './api.js';
import { changer, confirmChange } from './confirm.js';
import { field, h } from './dom.js';
import { plural } from './format.js';

// resolvers are the buttons that redrive or discard the dead letters that which selects.
// what names them, and after is called once they have changed.
export function resolvers(spill, live, { which, what, detail, label = '', kind, after }) {
  const replaying = live.data?.status.running.some((r) => r.role === 'replay');
  const done = (did) => ({ letters, freed, skipped }) => {
    after();
    return `${did} ${plural(letters, 'dead letter')}${freed ? `, which frees ${plural(freed, 'held record')}` : ''}.` +
      (skipped ? ` Left out ${plural(skipped.count, 'dead letter')} on which the expression failed.` : '') +
      (!replaying && (freed || (did === 'Redrove' && letters)) ? ' No replay is running: start one to deliver what is now pending.' : '');
  };
  const quote = () => detail && h('pre', detail);
  return h('div.actions',
    changer(live, `Redrive${label}`, () => confirmChange({
      title: `Redrive ${what}?`, verb: 'Redrive', path: at(spill, 'redrive'), body: () => which, done: done('Redrove'),
      text: [quote(), h('p', 'A redriven record becomes pending, and so do the records that it holds. ',
        replaying ? 'The running replay sends them, in order.' : 'No replay is running, so nothing is sent until you start one.')],
    }), kind),
    changer(live, `Discard${label}`, () => confirmChange({
      title: `Discard ${what}?`, verb: 'Discard for good', danger: true, path: at(spill, 'discard'),
      body: ({ reason }) => ({ ...which, reason }), done: done('Discarded'),
      text: [quote(), h('p', 'A discarded record is never delivered, and cannot be redriven. The later records of its key go on without it.')],
      fields: [field('Reason', { name: 'reason', required: true, maxlength: 250 }, 'Kept with the dead letters, and in the audit trail.')],
    })));
}
