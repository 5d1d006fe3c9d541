import { at, get, query, save } from './api.js';
import { showNotice } from './confirm.js';
import { bar, card, field, h, notice, patch, table } from './dom.js';
import { clock, count, duration, percent, plural, sentence, unknown } from './format.js';
import { facts, recordFacts, showKey, spaced, valueCard } from './value.js';

const states = ['unclaimed', 'released', 'pending', 'held', 'forwarded', 'delivered', 'degraded', 'filtered', 'duplicate', 'superseded', 'dead', 'discarded'];

// A count reads a sample of a backlog that is larger than this, so that it ends within the server's time.
const sample = 2_000_000;

// visits holds the answer and the scroll position of the latest entries of the history, so that Back need not read a backlog again.
const visits = new Map();

function currentVisit() {
  const id = history.state?.visit ?? Math.random();
  history.replaceState({ ...history.state, visit: id }, '');
  if (!visits.has(id)) visits.set(id, {});
  if (visits.size > 20) visits.delete(visits.keys().next().value);
  return visits.get(id);
}

// The engine's sentences name the flags of spillway peek.
const forPage = (text) => text.replace(/^--where: /, 'Only where: ').replace(/^--top: /, 'Count by: ')
  .replace('To read all, give --sample 0.', '').replace('give --schema-registry', 'start spillway serve with --schema-registry');

const shareOf = (share) => (share > 0 && share < 0.001 ? '<0.1%' : share < 1 && share > 0.999 ? '>99.9%' : percent(share));

const statePill = (state) => h(`span.pill.${state}`, state);

// Reading a backlog takes seconds, so it is read on demand and not each second.
export function records(root, { spill, params, signal }, live) {
  const { source, key, where, state, by, id, after, all } = params;
  const asked = { source, key, where, state };
  const link = (values) => `#/${at(spill, 'records')}${query(values)}`;
  const visit = currentVisit();
  const [head, places, result] = [h('div.spread'), h('div'), h('div.stack')];
  const form = searchForm(params, (values) => {
    if (link({ source, ...values }) === location.hash) load();
    else location.hash = link({ source, ...values });
  });
  root.append(head, ...(id ? [] : [h('section.card.stack', places, form)]), result);

  let loads = 0;
  function load() {
    const mine = ++loads;
    visit.answer = null;
    draw();
    const request = by ? get(at(spill, 'top'), { ...asked, by, limit: 50, sample: all ? null : sample }, 70, signal)
      : get(at(spill, 'records'), { ...asked, id, after, limit: 50, shown: true }, 70, signal);
    request.catch((error) => ({ error })).then((answer) => {
      if (signal.aborted || mine !== loads) return;
      Object.assign(visit, { answer, at: Date.now() });
      draw();
    });
  }

  const letterLink = (letter) => h('a', { href: `#/${at(spill, 'dead-letters', letter)}` }, 'Open the dead letter');
  const standing = (r) => [r.why, (r.held_by || r.state === 'dead') && [' ', letterLink(r.held_by ?? r.id)]];

  function topCard(a) {
    const narrowed = (c) => link({ ...asked, where: where ? `(${where}) && ${c.where}` : c.where });
    return card(['By ', h('code', by), a.distinct != null && h('small', ` ${plural(a.distinct, 'value')}${a.distinct > a.top.length ? `, of which these are the ${a.top.length} commonest` : ''}`)],
      h('p', headline(a, asked), a.sampled && [' ', h('a', { href: link({ ...params, all: 1 }) }, 'Read all')]),
      a.top.length > 0 && table(['Value', '#Records', '#Share', ' ', '#Oldest'], a.top.map((c) => [
        c.where ? h('a', { href: narrowed(c), title: 'List these records' }, spaced(c.text)) : spaced(c.text),
        c.at_most > c.count ? `${count(c.count)} to ${count(c.at_most)}` : count(c.count),
        shareOf(c.share), bar(shareOf(c.share), [['pending', c.share]]), duration(c.oldest_age_seconds),
      ])));
  }

  function listCard(a) {
    const counted = Object.entries(a.states).filter(([name]) => name !== 'waiting');
    const age = (r) => (r.shown.timestamp ? duration(Math.max(0, visit.at - Date.parse(r.shown.timestamp)) / 1000) : unknown);
    return card(after ? ['Records', h('small', ` after ${after}`)] : 'Records',
      h('p', headline(a, asked)),
      counted.length > 0 && h('div.actions', counted.map(([name, n]) => h(`a.pill.${name}`, { href: link({ ...asked, state: name }) }, `${count(n)} ${name}`))),
      a.records.length > 0 && table(['Record', 'Key', 'Value', '#Age', 'State'], a.records.map((r, i) => [
        r.id ? h('a.id', { href: link({ source, id: r.id }) }, r.id) : h('span.id', r.native_id),
        showKey(r.shown.key), glimpse(r.shown.correction ?? r.shown.value), age(r),
        [statePill(r.state), ' ', r.why !== a.records[i - 1]?.why && h('span.note', standing(r))],
      ])),
      a.truncated && !a.next_after && h('p.note', `The list is cut after ${plural(a.records.length, 'record')}. Narrow it by key or with an expression.`),
      h('div.actions', after && h('a', { href: link(asked) }, 'First page'), a.next_after && h('a', { href: link({ ...asked, after: a.next_after }) }, 'Next page')));
  }

  async function saveValue(pick) {
    try {
      const [record] = (await get(at(spill, 'records'), { source, id }, 70)).records;
      if (!record) throw new Error('it is no longer there');
      const { value, value_base64: encoded } = pick(record);
      save(new Blob([value ?? Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0))]), `${id.replaceAll(/[^\w.-]/g, '-')}.bin`);
    } catch (error) {
      showNotice('bad', `The value of ${id} could not be read. ${sentence(error.message)}`);
    }
  }

  function oneRecord({ records: [r], absent }) {
    if (!r) return notice('warn', 'This record cannot be shown.', absent?.[0].why);
    return [
      card('Record', facts([['State', [statePill(r.state), ' ', standing(r)]], r.native_id && ['Native ID', r.native_id], ...recordFacts(r.shown)])),
      r.shown.correction && valueCard('Correction, which is sent in the value’s place', r.shown.correction, () => saveValue((record) => record.correction)),
      valueCard('Value', r.shown.value, () => saveValue((record) => record)),
    ];
  }

  let drawn;
  function draw() {
    const a = visit.answer;
    const place = source === 'broker' ? 'at the broker' : 'in the store';
    patch(head, h('div', h('h1', id ?? 'Records'), h('p.note', `Of ${spill} ${place}`, a && !a.error && `, as read at ${clock(visit.at)} UTC`)),
      h('div.actions', id && h('a', { href: link({ source }) }, 'All records'), h('button', { onclick: load, disabled: !a }, 'Refresh')));
    const only = live.data?.only_store ?? visit.only;
    visit.only = only; // So that after Back the page has its height at once.
    const choice = (to, label) => h('button', {
      type: 'button', 'aria-pressed': String((source ?? 'store') === to), onclick: () => { location.hash = link({ key, where, by, source: to === 'broker' ? to : null }); },
    }, label);
    patch(places, only ? h('p.note', `Only the store can be read: ${only}.`)
      : h('div.choice', choice('store', 'In the store'), only === '' && choice('broker', 'Waiting at the broker')));
    if (a && a === drawn) return;
    drawn = a;
    patch(result, !a ? h('p.note', 'Reading… A large backlog takes up to 30 seconds.')
      : a.error ? notice('bad', 'The records cannot be read.', sentence(forPage(a.error.message)))
        : [a.notes.map((note) => h('div.notice.warn', forPage(note))), by ? topCard(a) : id ? oneRecord(a) : listCard(a)]);
  }

  if (visit.answer && !visit.answer.error) {
    const { scrolled } = visit;
    draw();
    setTimeout(() => signal.aborted || scrollTo(0, scrolled ?? 0)); // After the frame's own scroll to the top.
  } else {
    load();
  }
  const notePlace = () => { if (visits.get(history.state?.visit) === visit) visit.scrolled = scrollY; };
  // A link can be followed before the event of the last scroll has come.
  for (const event of ['scroll', 'click']) addEventListener(event, notePlace, { signal });
  return draw;
}

function headline(a, { source, key, where, state }) {
  const kind = source === 'broker' ? 'waiting record' : state ? `${state} record` : 'record';
  if (key || where) return `${count(a.matched)} of the ${plural(a.read, kind)} read ${a.matched === 1 ? 'matches' : 'match'}${a.matched ? ` (${shareOf(a.matched / a.read)})` : ''}.`;
  if (source === 'broker' && a.records && !a.complete) return a.total == null ? `At least ${plural(a.read, kind)}.` : `About ${plural(a.total, kind)}.`;
  return `Read ${plural(a.read, kind)}.`;
}

function glimpse(value) {
  if (value.size === 0) return h('i.note', value.form === 'null' ? 'null' : 'empty');
  return value.form === 'binary' ? h('i.note', `binary, ${plural(value.size, 'byte')}`) : h('code.clip', value.text.replaceAll(/\n\s*/g, ' ').slice(0, 400));
}

function searchForm({ source, key, where, state, by }, submit) {
  const form = h('form.query',
    field('Key', { name: 'key', value: key, placeholder: 'A17' }),
    source !== 'broker' && h('label.field', h('span', 'State'),
      h('select', { name: 'state' }, h('option', { value: '' }, 'any'), states.map((name) => h('option', { selected: name === state }, name)))),
    field('Only where', { name: 'where', value: where, placeholder: 'age > "1h" && value.total < 5' }),
    field('Count by', { name: 'by', value: by, placeholder: 'key, or value.customer' }),
    h('div.actions', h('button.primary', { value: 'typed' }, 'Look'), h('button', { value: 'key' }, 'Count by key'), by && h('button', { value: 'list' }, 'List'),
      h('small', 'Expressions see key, value, headers, topic, partition, offset, timestamp and age. Looking changes nothing.')));
  for (const input of form.querySelectorAll('input')) input.autocapitalize = 'off';
  form.onsubmit = (event) => {
    event.preventDefault();
    const typed = Object.fromEntries(new FormData(form));
    submit({ ...typed, where: typed.where.trim(), by: { key: 'key', list: '' }[event.submitter?.value] ?? typed.by.trim() });
  };
  return form;
}
