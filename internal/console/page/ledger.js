import { bar, card, h } from './dom.js';
import { bytes, count } from './format.js';

// The states, in the order in which a bar fills: what is settled, what needs a person, what waits.
const order = ['delivered', 'degraded', 'filtered', 'duplicate', 'superseded', 'discarded', 'released', 'dead', 'held', 'forwarded', 'pending', 'unclaimed'];

export const ledgerBar = ({ staged, states }) =>
  bar(`${count(states.delivered)} of ${count(staged)} delivered`, order.map((state) => [state, staged && states[state] / staged]));

// statesOf returns the states worth showing for these ledgers: all in which any has a record.
export const statesOf = (...ledgers) => order.filter((state) => state === 'delivered' || state === 'pending' || ledgers.some((l) => l.states[state] > 0));

// stopTone tells a replay that someone stopped from one that failed.
export const stopTone = ({ reason }) => (['limit', 'interrupted'].includes(reason) ? 'warn' : 'bad');

export function ledgerCard(status, meanings) {
  const shown = statesOf(status);
  return card('Ledger', ledgerBar(status), h('table.ledger', h('tbody',
    shown.map((state) => h('tr', h('th', { scope: 'row' }, h(`i.swatch.${state}`), state), h('td.number', count(status.states[state])), h('td.note', meanings[state]))),
    h('tr.total', h('th', { scope: 'row' }, 'staged'), h('td.number', count(status.staged)), h('td.note', `${bytes(status.bytes)} of records`)))),
  status.packed && h('p.note.layout', `Compressed, as ${status.layout}`));
}
