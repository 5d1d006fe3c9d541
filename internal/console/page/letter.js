import { at, download, get, query, save } from './api.js';
import { changer, showNotice } from './confirm.js';
import { correct } from './correct.js';
import { card, h, notice, patch, table } from './dom.js';
import { count, moment, plural, sentence } from './format.js';
import { resolvers } from './resolve.js';
import { facts, recordFacts, showError, valueCard } from './value.js';

// The params are those of the list that led here.
export function letter(root, { spill, id, params, signal }, live) {
  let l, error, ledger;
  const path = at(spill, 'dead-letters', id);
  const load = () => get(path).then((answer) => { [l, error] = [answer, null]; }, (e) => { error = e; }).then(draw);

  const failed = (what) => (e) => showNotice('bad', `${id} could not be ${what}. ${sentence(e.message)}`);
  const name = id.replaceAll(/[^\w.-]/g, '-');
  // A name that ends in .bin is one that no system opens by itself.
  const saveValue = (corrected) => () => download(`${path}/value${query({ corrected })}`, `${name}${corrected ? '-corrected' : ''}.bin`).catch(failed('downloaded'));
  const saveRecord = () => get(path, { exact: true }, 60)
    .then(({ record }) => save(new Blob([JSON.stringify(record), '\n']), `${name}.jsonl`), failed('downloaded'));
  const edit = () => get(path, { editable: true }).then((now) => {
    if (!signal.aborted && !document.querySelector('dialog')) correct(spill, now, load);
  }, failed('read'));

  function draw() {
    // The record's state can only have changed if the ledger has.
    const now = live.stale ? null : JSON.stringify(live.data.status.states);
    if (now && now !== ledger) load();
    ledger = now;
    const r = l?.shown;
    const partly = r && (r.key.cut || r.more_headers > 0 || r.headers.some((header) => header.value.cut));
    patch(root,
      h('div.spread',
        h('div', h('h1', id, l && h(`span.pill.state.${l.state === 'dead' ? 'bad' : l.state === 'delivered' ? 'good' : ''}`, l.state)),
          h('a', { href: `#/${at(spill, 'dead-letters')}${query({ ...params, at: id })}` }, `Back to the dead letters of ${spill}`)),
        l?.state === 'dead' && h('div.actions',
          resolvers(spill, live, { which: { ids: [id] }, counted: l, what: () => id, kind: 'primary', after: load }),
          r && changer(live, 'Correct', edit))),
      error && !live.error ? notice('bad', 'This dead letter cannot be read.', sentence(error.message)) : !l ? h('p.note', live.error ? 'Not known.' : 'Loading…') : [
        h('div.pair',
          card('Why it died', facts([
            [l.class === 'skipped' ? 'Reason' : 'Error', showError(l.error)],
            ['Class', l.class === 'skipped' ? 'skipped: later records of its key go on without it' : l.class], ['Attempts', count(l.attempts)], l.reason && ['Discarded', l.reason],
            l.origin?.topic && ['Came from', `${l.origin.topic} (${l.origin.writer})`],
            ['Holds', l.holds ? [`${plural(l.holds, 'later record')} of its key: `, h('code', l.held.slice(0, 10).join(', ')), l.holds > 10 && ' and more'] : 'No other record'],
          ])),
          card('Record', r ? facts(recordFacts(r)) : h('p', 'Its record has been deleted from the store, or is damaged there. Run spillway verify.'),
            partly && h('div.actions', h('button', { onclick: saveRecord }, 'Save the whole record')))),
        r?.correction && valueCard(`Correction ${l.corrections}, which is sent in the value’s place`, r.correction, saveValue(true)),
        r && valueCard('Value', r.value, saveValue()),
        card('Latest failures', table(['When (UTC)', 'Class', 'Error'], (l.history ?? []).map((a) => [h('time', moment(a.at)), a.class, showError(a.error)]))),
      ]);
  }
  return draw;
}
