import { at } from './api.js';
import { card, command, h, patch, table } from './dom.js';
import { count } from './format.js';
import { ledgerBar } from './ledger.js';

export function spills(root, { arriving }, live) {
  return () => {
    if (!live.data) return patch(root, h('h1', 'Spills'), h('p.note', live.error ? 'The spills are unknown until the store can be read.' : 'Loading…'));
    const { store, exists, spills: list } = live.data;
    if (arriving && list.length === 1) return location.replace(`#/${at(list[0].spill)}`);
    patch(root, h('div', h('h1', 'Spills'), h('p.note', `In store ${store}`)), list.length
      ? h('section.card', table(['Spill', 'Ledger', '#Staged', '#Pending', '#Forwarded', '#Delivered', '#Dead', '#Held'], list.map((l) => [
        [h('a.strong', { href: `#/${at(l.spill)}` }, l.spill), l.lost.length > 0 && h('span.badge', 'lost offsets')],
        ledgerBar(l), count(l.staged), ...['pending', 'forwarded', 'delivered', 'dead', 'held'].map((state) => count(l.states[state])),
      ])))
      : card(exists ? 'This store holds no spill' : 'This store does not exist yet',
        h('p', 'The first drain makes a spill, and it will appear here by itself. If you expected one, check the --store of spillway serve.'),
        command('spillway drain -b BROKER -g GROUP --store STORE'),
        h('p', 'To see whether a backlog needs a drain at all, use the ', h('a', { href: '#/calculator' }, 'calculator'), '.')));
  };
}
