import { at, every, get } from './api.js';
import { command, h, notice, table } from './dom.js';
import { count, duration, moment, percent, plural, sentence, unknown } from './format.js';

// firstRows is how many groups are listed until all are asked for. Those with a problem always are.
const firstRows = 15;

// watched follows the groups that spillway watch has saved. Its groups are undefined until they have been read.
export function watched(signal, redraw) {
  const state = { groups: undefined, error: null, all: false, open: new Set() };
  every(3, signal, async () => {
    try {
      Object.assign(state, { groups: (await get('watched')).groups, error: null });
    } catch (error) {
      state.error = error;
    }
    if (!signal.aborted) redraw();
  });
  state.card = (spills) => card(state, new Set(spills.map((l) => l.spill)), redraw);
  return state;
}

function card(state, spills, redraw) {
  if (state.error) return notice('bad', 'The watched groups cannot be read.', sentence(state.error.message));
  const { groups, open } = state;
  if (!groups?.length) return null;
  const troubled = groups.filter((g) => g.problems.length);
  const shown = state.all ? groups : groups.slice(0, Math.max(firstRows, troubled.length));
  const unwatched = groups.filter((g) => !g.watched).length;
  const severalBrokers = groups.some((g) => g.broker !== groups[0].broker);
  const id = (g) => `${g.broker} ${g.name}`;
  const isOpen = (g) => open.has(id(g)) !== (g === troubled[0]); // The worst is open at first.
  const list = table([groups.every((g) => g.queue) ? 'Queue' : 'Group', 'Now', '#Lag', '#Oldest', '#Retention used', '#Consumers'], shown.map((g) => [
    [spills.has(g.name) ? h('a.strong', { href: `#/${at(g.name)}` }, g.name) : h('b', g.name), severalBrokers && h('div.note', g.broker)],
    h('div.choice', pills(g).map(([tone, words]) => h(`span.pill.${tone}`, words)), hasDetails(g) && h('button.quiet', {
      'aria-expanded': String(isOpen(g)),
      onclick: () => { open.delete(id(g)) || open.add(id(g)); redraw(); },
    }, isOpen(g) ? 'Less' : 'More')),
    ...figures(g),
  ]));
  [...list.tBodies[0].rows].forEach((row, i) => {
    if (hasDetails(shown[i]) && isOpen(shown[i])) row.after(h('tr.details', h('td', { colspan: 6 }, h('div.stack', details(shown[i])))));
  });
  const problems = troubled.length ? `${count(troubled.length)} ${troubled.length === 1 ? 'has' : 'have'} a problem.` : '';
  return [h('div', h('h1', 'Watched groups'), h('p.note', `${plural(groups.length, 'group')}, the worst first. ${problems}`)), h('section.card.watched',
    unwatched > 0 && notice('warn', `No watcher is running for ${unwatched === groups.length ? 'these groups' : `${count(unwatched)} of them`}.`,
      'Nobody is told if they fall behind. If that is not meant, start spillway watch again, in a terminal or its Deployment.'),
    list,
    shown.length < groups.length && h('div.actions', h('button', { onclick: () => { state.all = true; redraw(); } }, `Show all ${count(groups.length)}`)))];
}

// The figures of a group that nobody watches are old, and are given with their time in its details.
function figures(g) {
  if (!g.watched) return [unknown, unknown, unknown, unknown];
  return [lagOf(g), duration(g.age_seconds), g.retention_used == null ? unknown : percent(g.retention_used), count(g.consumers)];
}

const lagOf = (g) => (g.at_least ? 'at least ' : '') + count(g.lag);

const problemWords = { data_lost: 'Records lost', not_protected: 'Not protected', records_expired: 'Records to deliver' };

function pills(g) {
  const all = [
    !g.watched && ['warn', 'Not watched'],
    g.watched && g.error && ['warn', 'Not measured'],
    g.cause && ['bad', `${g.watched ? 'Behind' : 'Was behind'}: ${g.cause}`],
    ...g.problems.map((p) => problemWords[p.event] && ['bad', problemWords[p.event]]),
    g.protection?.copies > 0 && ['busy', `${count(g.protection.copies)} copied`],
  ].filter(Boolean);
  if (all.length) return all;
  return [g.lag == null ? ['warn', 'Lag not known'] : g.keeps_up ? ['good', 'Keeps up'] : ['busy', 'Undecided']];
}

const hasDetails = (g) => g.problems.length > 0 || g.error || g.notes?.length > 0 || !g.watched;

function details(g) {
  return [
    !g.watched && h('p', `It was last looked at on ${moment(g.at)} UTC${g.lag == null ? '' : `, with a lag of ${lagOf(g)}`}.`),
    g.error && h('p', sentence(g.error)),
    g.problems.map((p) => h('div.steps',
      h('p.note', `Since ${moment(p.at)} UTC. Its figures may be minutes old${p.text.includes('\n  ') ? ', and its commands need a terminal' : ''}.`),
      p.text.split('\n').map((line) => (line.startsWith('  ') ? command(line.trim()) : h('p', line))))),
    g.notes?.map((note) => h('p.note', note)),
  ];
}
