import { at } from './api.js';
import { card, command, h, patch, table } from './dom.js';
import { count } from './format.js';
import { ledgerBar, statesOf, stopTone } from './ledger.js';
import { watched } from './watched.js';

export function spills(root, { arriving, signal }, live) {
  const watch = watched(signal, () => draw());
  const draw = () => {
    if (!live.data) return patch(root, h('h1', 'Spills'), h('p.note', live.error ? 'The spills are unknown until the store can be read.' : 'Loading…'));
    const { store, exists, spills: list } = live.data;
    if (arriving && list.length === 1 && !watch.groups && !watch.error) return patch(root, h('h1', 'Spills'), h('p.note', 'Loading…'));
    if (arriving && list.length === 1 && watch.groups?.length === 0) return location.replace(`#/${at(list[0].spill)}`);
    patch(root, watch.card(list), h('div', h('h1', 'Spills'), h('p.note', `In store ${store}`)), list.length
      ? spillsCard(list)
      : card(exists ? 'This store holds no spill' : 'This store does not exist yet',
        h('p', 'A drain, run in a terminal, makes the first spill, and it will appear here by itself. If you expected one, check the --store of spillway serve.'),
        command('spillway drain -b BROKER -g GROUP --store STORE'),
        h('p', 'To see whether a backlog needs a drain at all, use the ', h('a', { href: '#/calculator' }, 'calculator'), '.')));
  };
  return draw;
}

// spillsCard has a column for each state that any spill has records in, so that each row adds up to what is staged.
function spillsCard(list) {
  const states = statesOf(...list);
  const title = (state) => `#${state[0].toUpperCase()}${state.slice(1)}`;
  return h('section.card.spills', table(['Spill', 'Now', '#Staged', ...states.map(title)], list.map((l) => [
    [h('a.strong', { href: `#/${at(l.spill)}` }, l.spill), (l.lost.length > 0 || l.protected?.lost > 0) && h('span.badge', 'lost offsets'), ledgerBar(l)],
    h('div.choice', activity(l).map(([tone, words]) => h(`span.pill.${tone}`, words))),
    h('b', count(l.staged)), ...states.map((state) => (l.states[state] ? count(l.states[state]) : h('span.zero', '0'))),
  ])));
}

// activity says what goes on in a spill, and what waits, each as a tone and a few words.
function activity({ states, paused, running, last_replay: stop, protected: kept }) {
  const replays = running.filter((r) => r.role === 'replay');
  const draining = running.length > replays.length;
  const troubled = replays.some((r) => r.progress && r.progress.breaker !== 'closed');
  const all = [
    paused && ['warn', 'Paused'],
    draining && ['busy', 'Draining'],
    replays.length > 0 && !paused && (troubled ? ['bad', 'Breaker open'] : ['busy', 'Replaying']),
    !replays.length && states.pending + states.forwarded > 0 && (stop ? [stopTone(stop), 'Stopped'] : ['warn', 'No replay']),
    states.dead + states.held > 0 && ['bad', 'Dead letters'],
    kept?.missed > 0 && ['bad', 'Missed records'],
    kept?.spare > 0 && ['warn', 'Protected'],
    states.unclaimed > (kept?.missed ?? 0) + (kept?.spare ?? 0) && !draining && ['warn', 'Not claimed'],
    states.degraded > 0 && ['warn', 'Degraded'],
  ].filter(Boolean);
  return all.length ? all : [['good', 'Settled']];
}
