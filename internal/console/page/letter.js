import { at, get } from './api.js';
import { card, h, notice, patch, table } from './dom.js';
import { count, moment, plural, sentence } from './format.js';
import { resolvers } from './resolve.js';
import { facts, recordFacts, showError, valueCard } from './value.js';

export function letter(root, { spill, id }, live) {
  let l, error, ledger;
  const load = () => get(at(spill, 'dead-letters', id)).then((answer) => { [l, error] = [answer, null]; }, (e) => { error = e; }).then(draw);

  function draw() {
    // The record's state can only have changed if the ledger has.
    const now = live.stale ? null : JSON.stringify(live.data.status.states);
    if (now && now !== ledger) load();
    ledger = now;
    const r = l?.shown;
    patch(root,
      h('div.spread',
        h('div', h('h1', id, l && h(`span.pill.state.${l.state === 'dead' ? 'bad' : l.state === 'delivered' ? 'good' : ''}`, l.state)),
          h('a', { href: `#/${at(spill, 'dead-letters')}` }, `All dead letters of ${spill}`)),
        l?.state === 'dead' && resolvers(spill, live, { which: { ids: [id] }, counted: l, what: () => id, kind: 'primary', after: load })),
      error && !live.error ? notice('bad', 'This dead letter cannot be read.', sentence(error.message)) : !l ? h('p.note', live.error ? 'Not known.' : 'Loading…') : [
        h('div.pair',
          card('Why it died', facts([
            [l.class === 'skipped' ? 'Reason' : 'Error', showError(l.error)],
            ['Class', l.class === 'skipped' ? 'skipped: later records of its key go on without it' : l.class], ['Attempts', count(l.attempts)], l.reason && ['Discarded', l.reason],
            l.origin?.topic && ['Came from', `${l.origin.topic} (${l.origin.writer})`],
            ['Holds', l.holds ? [`${plural(l.holds, 'later record')} of its key: `, h('code', l.held.slice(0, 10).join(', ')), l.holds > 10 && ' and more'] : 'No other record'],
          ])),
          card('Record', r ? facts(recordFacts(r)) : h('p', 'Its record has been deleted from the store.'))),
        r?.correction && valueCard(`Correction ${l.corrections}, which is sent in the value’s place`, r.correction),
        r && valueCard('Value', r.value),
        card('Latest failures', table(['When (UTC)', 'Class', 'Error'], (l.history ?? []).map((a) => [h('time', moment(a.at)), a.class, showError(a.error)]))),
      ]);
  }
  return draw;
}
