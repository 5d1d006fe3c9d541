import { at, get } from './api.js';
import { card, h, notice, patch, table } from './dom.js';
import { bytes, count, moment, plural, sentence } from './format.js';
import { resolvers } from './resolve.js';

const facts = (pairs) => h('dl', pairs.filter(Boolean).map(([name, value]) => [h('dt', name), h('dd', value)]));

const inline = (b) => (b.form === 'null' || b.size === 0 ? h('i.note', b.form === 'null' ? 'null' : 'empty') : h('code', b.text, b.cut && '…'));

export function letter(root, { spill, id }, live) {
  let l, error, ledger;
  const load = () => get(at(spill, 'dead-letters', id)).then((answer) => { [l, error] = [answer, null]; }, (e) => { [l, error] = [null, e]; }).then(draw);

  function draw() {
    // The record's state can only have changed if the ledger has.
    const now = live.stale ? null : JSON.stringify(live.data.status.states);
    if (now !== ledger && (ledger = now)) load();
    const r = l?.shown;
    patch(root,
      h('div.spread',
        h('div', h('h1', id, l && h(`span.pill.state.${l.state === 'dead' ? 'bad' : l.state === 'delivered' ? 'good' : ''}`, l.state)),
          h('a', { href: `#/${at(spill, 'dead-letters')}` }, `All dead letters of ${spill}`)),
        l?.state === 'dead' && resolvers(spill, live, { which: { ids: [id] }, what: id, kind: 'primary', after: load })),
      error ? notice('bad', 'This dead letter cannot be read.', sentence(error.message)) : !l ? !live.error && h('p.note', 'Loading…') : [
        h('div.pair',
          card('Why it died', facts([
            ['Error', h('code', l.error)], ['Class', l.class], ['Attempts', count(l.attempts)], l.reason && ['Discarded', l.reason],
            ['Holds', l.holds ? [`${plural(l.holds, 'later record')} of its key: `, h('code', l.held.slice(0, 10).join(', ')), l.holds > 10 && ' and more'] : 'No other record'],
          ])),
          card('Record', r ? facts([
            ['Key', inline(r.key)], ['Time', r.timestamp ?? h('i.note', 'none')],
            ...r.headers.map((header) => ['Header', [h('code', header.key), ': ', inline(header.value)]]),
            r.more_headers > 0 && ['Header', `and ${count(r.more_headers)} more`],
          ]) : h('p', 'Its record has been deleted from the store.'))),
        r && card(['Value', h('small', ` ${r.value.form}, ${bytes(r.value.size)}`)],
          r.value.note && h('p.note', sentence(r.value.note)),
          r.value.size ? h('pre.value', { tabindex: 0 }, r.value.text) : inline(r.value),
          r.value.cut && h('p.note', 'This is only its start. For all of it: spillway dlq show ID --json')),
        card('Latest failures', table(['When (UTC)', 'Class', 'The target’s answer'], (l.history ?? []).map((a) => [h('time', moment(a.at)), a.class, a.error]))),
      ]);
  }
  return draw;
}
