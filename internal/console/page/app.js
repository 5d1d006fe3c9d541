import { at, changes, every, get, setToken } from './api.js';
import { calculator } from './calculator.js';
import { closeDialogs, showNotice } from './confirm.js';
import { card, field, h, notice, patch, remembered } from './dom.js';
import { clock, count } from './format.js';
import { letter } from './letter.js';
import { letters } from './letters.js';
import { drawNotices } from './notices.js';
import { overview } from './overview.js';
import { records } from './records.js';
import { spills } from './spills.js';
import { fromServer } from './steps.js';
import { timeline } from './timeline.js';

const $ = (id) => document.getElementById(id);

// staleAfter is how old, in milliseconds, an answer may be and still be shown as live.
const staleAfter = 5000;

const errorMessages = {
  no_server: 'No connection to the console’s server.',
  store_unavailable: 'The store does not answer.',
  no_spill: 'No such spill.',
};

let leave = new AbortController();
let lastSpill;

function route() {
  const [path, search] = location.hash.slice(2).split('?');
  const params = Object.fromEntries(new URLSearchParams(search));
  let first, spill, page, id;
  try {
    [first, spill, page, id] = path.split('/').map(decodeURIComponent);
  } catch {
    return { view: spills, params };
  }
  if (first === 'calculator') return { view: calculator, params, lastSpill };
  if (!spill) return { view: spills, params, arriving: !first };
  const view = page === 'dead-letters' ? (id ? letter : letters) : page === 'records' ? records : page === 'timeline' ? timeline : overview;
  return { view, spill, id, params };
}

// show builds the page that the address names. A view is given live, which is read afresh
// each second, and returns the function that draws it.
function show() {
  leave.abort();
  closeDialogs();
  leave = new AbortController();
  const place = { ...route(), signal: leave.signal };
  const live = { stale: true };
  lastSpill = place.spill ?? lastSpill;
  const root = h('div.stack');
  $('view').replaceChildren(root);
  const drawView = place.view(root, place, live);
  const draw = () => {
    if (place.signal.aborted) return;
    live.stale = Boolean(live.error) || !live.data || Date.now() - live.at > staleAfter;
    drawFrame(place, live);
    drawNotices(place.spill, live, draw);
    drawView();
  };
  every(1, place.signal, draw);
  // read drops an answer that a later question has overtaken.
  async function read(seconds) {
    const askedAt = Date.now();
    const [data, error] = await get(place.spill ? at(place.spill) : 'spills', {}, seconds).then((answer) => [answer], (e) => [null, e]);
    if (place.signal.aborted || askedAt < live.askedAt) return;
    if (data && live.data && data.uuid !== live.data.uuid) {
      showNotice('warn', `Spill ${place.spill} has been deleted and made again. This page shows the new one.`);
      return show();
    }
    Object.assign(live, { askedAt, error }, data && { data, at: Date.now(), readOnly: data.read_only });
  }
  changes.settled = () => read(3).then(() => { setTimeout(draw); });
  every(1, place.signal, async () => {
    await read();
    draw();
    if (live.error?.code === 'unauthorized' && !place.signal.aborted) signIn();
  });
}

function drawFrame({ view, spill }, live) {
  const link = (to, current, ...label) => h('a', { href: `#/${to}`, 'aria-current': current && 'page' }, ...label);
  const dead = !live.stale && live.data.status?.states.dead;
  patch($('nav'), link('spills', view === spills, 'Spills'),
    lastSpill && [
      link(at(lastSpill), view === overview, 'Overview'),
      link(at(lastSpill, 'records'), view === records, 'Records'),
      link(at(lastSpill, 'dead-letters'), view === letters || view === letter, 'Dead letters', dead > 0 && h('span.badge', count(dead))),
      link(at(lastSpill, 'timeline'), view === timeline, 'Timeline'),
    ],
    link('calculator', view === calculator, 'Calculator'));

  const waiting = !live.data && !live.error;
  patch($('pulse'), live.readOnly && h('span.pill', 'Read-only'),
    waiting ? h('span.pill', 'Connecting') : live.stale ? h('span.pill.bad', 'Not live') : h('span.pill.good', `Live ${clock(live.at)} UTC`));
  const since = live.data && view !== calculator ? ` What is below is from ${clock(live.at)} UTC or before.` : '';
  patch($('trouble'), live.stale && !waiting && notice('bad',
    live.error ? errorMessages[live.error.code] ?? 'The spill cannot be read.' : 'The server is slow to answer.',
    live.error?.code === 'no_spill' ? [`This store has no spill ${spill}. `, h('a', { href: '#/spills' }, 'Pick one from the list'), '.'] : live.error && fromServer(live.error.message),
    `${since} This page keeps trying.`));
  $('view').classList.toggle('stale', live.stale && !waiting && view !== calculator);
  document.title = [live.stale && !waiting && 'Not live', spill, 'Spillway'].filter(Boolean).join(' · ');
}

let tried = false;

function signIn() {
  leave.abort();
  closeDialogs();
  for (const id of ['nav', 'pulse', 'trouble', 'done']) patch($(id));
  document.title = 'Spillway';
  $('view').classList.remove('stale');
  const form = h('form.stack', tried && notice('bad', 'That is not the token.'),
    field('Token', { name: 'token', type: 'password', required: true, pattern: '\\s*[!-~]+\\s*' }, 'The one that spillway serve was started with. This tab keeps it until it is closed.'),
    h('div.actions', h('button.primary', 'Open the console')));
  form.onsubmit = (event) => {
    event.preventDefault();
    tried = true;
    setToken(form.elements.token.value.trim());
    show();
  };
  $('view').replaceChildren(h('div.narrow', card('This console needs a token', form)));
  form.elements.token.focus();
}

const theme = document.documentElement.dataset;
theme.theme = remembered('localStorage', 'theme') ?? '';
$('theme').onclick = () => {
  const dark = theme.theme ? theme.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  theme.theme = remembered('localStorage', 'theme', dark ? 'light' : 'dark');
};

addEventListener('hashchange', () => {
  show();
  scrollTo(0, 0);
  $('view').focus({ preventScroll: true });
});
show();
