import { at } from './api.js';
import { changer, confirmChange } from './confirm.js';
import { field, h } from './dom.js';
import { plural } from './format.js';

// resolvers are the buttons that redrive or discard the dead letters that which selects, as they were counted.
// counted is the count and its as_of, or a function that fetches them. what names so many letters, or
// an unknown number of them, and after is called once they have changed.
export function resolvers(spill, live, { which, counted, what, detail, label = '', kind, after }) {
  const replaying = live.data?.status.running.some((r) => r.role === 'replay');
  const done = (did) => ({ letters, freed, skipped, newer }) => {
    after();
    return `In ${spill}: ${did} ${plural(letters, 'dead letter')}${freed ? `, which frees ${plural(freed, 'held record')}` : ''}.` +
      (newer ? ` Left out ${plural(newer, 'dead letter')} that died after the count.` : '') +
      (skipped ? ` Left out ${plural(skipped.count, 'dead letter')} on which the expression failed.` : '') +
      (!replaying && (freed || (did === 'Redrove' && letters)) ? ' No replay is running: start one to deliver what is now pending.' : '');
  };
  function ask(action, { text, body = () => ({}), ...rest }) {
    let known = typeof counted === 'function' ? null : counted;
    const title = () => `${action} ${what(known?.count)} in spill ${spill}?`;
    confirmChange({
      ...rest, title: title(), path: at(spill, action.toLowerCase()),
      ready: !known && counted().then((answer) => { known = answer; return title(); }),
      text: [detail && h('pre', detail), h('p', text), !which.ids && h('p', 'Only those that were counted are changed. Any that die after the count stay dead letters.')],
      body: (values) => ({ ...which, ...body(values), as_of: known.as_of ?? '' }),
    });
  }
  return h('div.actions',
    changer(live, `Redrive${label}`, () => ask('Redrive', {
      verb: 'Redrive', done: done('Redrove'),
      text: ['A redriven record becomes pending, and so do the records that it holds. ',
        replaying ? 'The running replay sends them, in order.' : 'No replay is running, so nothing is sent until you start one.'],
    }), kind),
    changer(live, `Discard${label}`, () => ask('Discard', {
      verb: 'Discard for good', danger: true, body: ({ reason }) => ({ reason }), done: done('Discarded'),
      text: 'A discarded record is never delivered, and cannot be redriven. The later records of its key go on without it.',
      fields: [field('Reason', { name: 'reason', required: true, maxlength: 250 }, 'Kept with the dead letters, and in the audit trail.')],
    })));
}
