import { at, get, query } from './api.js';
import { bar, card, field, h, notice, patch, table } from './dom.js';
import { clock, count, moment, plural, sentence } from './format.js';
import { resolvers } from './resolve.js';
import { facts, showKey, spaced } from './value.js';

const pageSize = 50;

// Counting a million dead letters takes seconds, so they are read on demand and not each second.
// The address holds the whole place: the filter, the page, and in "at" the row to show, or "list" for the list's top.
export function letters(root, { spill, params, signal }, live) {
  const { cause, key, where, after } = params;
  const filtered = Boolean(key || where);
  const link = (changes, ...id) => `#/${at(spill, 'dead-letters', ...id)}${query({ cause, key, where, ...changes })}`;
  const [head, causes, list] = [h('div.stack'), h('div'), h('div.stack')];
  const search = h('form.search.keyed',
    field('Only where', { name: 'where', value: where, placeholder: 'value.total > 100' }, 'An expression, as for --where. It sees key, value, headers, error, class and attempts.'),
    field('Only the key', { name: 'key', value: key }, 'The whole key. Spaces count.'),
    h('button', 'Filter'));
  search.onsubmit = (event) => {
    event.preventDefault();
    location.hash = link({ where: search.elements.where.value.trim(), key: search.elements.key.value, at: 'list' });
  };
  const listTitle = h('div.spread');
  const listCard = h('section.card.stack', listTitle, search, list);
  root.append(head, causes, listCard);

  // summary counts all the letters by cause, and matches those that pass the filter.
  let summary, matches, page, readAt, answeredAt, away;
  let turn = 0;
  function load() {
    summary = matches = page = null;
    readAt = Date.now();
    const mine = ++turn;
    const read = (route, values, keep) => get(at(spill, route), values, 70, signal).catch((error) => ({ error })).then((answer) => {
      if (mine !== turn || signal.aborted) return;
      keep(answer);
      draw();
    });
    return Promise.all([
      read('causes', { limit: cause ? 1000 : 50 }, (answer) => { [summary, answeredAt] = [answer, Date.now()]; }),
      read('dead-letters', { cause, key, where, after, limit: pageSize, place: true }, (answer) => { page = answer; }),
    ]).then(() => filtered && void read('causes', { cause, key, where, limit: 1000 }, (answer) => { matches = answer; }));
  }
  const pending = (answer, what) => (!answer ? h('p.note', 'Loading…') : live.error ? h('p.note', 'Not known.')
    : notice('bad', `${what} cannot be read.`, sentence(answer.error.message)));

  function draw() {
    if (away && !live.error) load();
    away = Boolean(live.error);
    // A count that was asked for before the summary came may be the older of the two.
    const dead = live.stale || live.askedAt < answeredAt ? null : live.data.status.states.dead;
    const total = summary?.total;
    const countedAt = `counted at ${clock(readAt)} UTC`;
    patch(head,
      h('div.spread',
        h('div', h('h1', 'Dead letters'), h('p.note', `Of ${spill}`, total != null && `, as read at ${clock(readAt)} UTC`)),
        h('div.actions', h('button', { onclick: load }, 'Refresh'),
          total > 0 && !cause && !filtered && resolvers(spill, live, { which: { all: true }, counted: summary, what: (n) => `the ${plural(n, 'dead letter')} ${countedAt}`, label: ' all', after: load }))),
      dead != null && total != null && dead !== total && notice('warn', `The spill now has ${plural(dead, 'dead letter')}.`, 'Refresh to see what has changed.'));

    listCard.hidden = total === 0;
    if (total === 0) return patch(causes, card('No dead letters', h('p', 'A record that the target will not take waits here, until someone redrives or discards it.')));
    const shown = summary?.causes?.filter((c) => !cause || c.id === cause);
    drawCauses(shown, total, countedAt);
    drawList(filtered ? matches?.count : !cause ? total : shown?.[0]?.count, cause && (shown?.[0]?.cause ?? cause));
  }

  function drawCauses(shown, total, countedAt) {
    const matching = (c) => matches?.causes?.find(({ id }) => id === c.id)?.count ?? (matches?.more_causes === 0 ? 0 : null);
    patch(causes, !shown ? card('Causes', pending(summary, 'The causes')) : h('section.card',
      h('div.spread', h('h2', cause ? 'One cause' : `${plural(total, 'dead letter')}, ${plural(shown.length + summary.more_causes, 'cause')}`), cause && h('a', { href: link({ cause: null }) }, 'All causes')),
      !shown.length && h('p.note', summary.more_causes ? 'This is not among the largest causes.' : 'No dead letter has this cause now.'),
      !cause && summary.more_causes > 0 && h('p.note', `These are the ${shown.length} largest.`),
      h('ul.causes', shown.map((c) => h('li',
        h('div.size', h('b', count(c.count)), bar(`${count(c.count)} of ${count(total)}`, [['dead', c.count / total]])),
        h('div.what', h('a.cause', { href: link({ cause: c.id }) }, c.cause),
          h('p.note', matching(c) != null && [h('span.strong', `${count(matching(c))} with the filter`), ' · '], c.example.class === 'skipped' && 'Skipped · ',
            `${c.holds ? `Holding ${plural(c.holds, 'record')} · ` : ''}first ${moment(c.first_at)} · last ${moment(c.last_at)}`)),
        resolvers(spill, live, {
          which: { cause: c.id }, counted: { count: c.count, as_of: summary.as_of }, after: load,
          what: (n) => `the ${plural(n, 'dead letter')} of this cause ${countedAt}`,
          detail: [h('pre', c.cause), filtered && notice('warn', 'The filter does not apply.', 'This takes the whole cause. For less, use the buttons above the list.')],
        }))))));
  }

  // matched is how many letters the list has on all its pages, if that is known.
  function drawList(matched, causeText) {
    const rows = page?.dead_letters;
    const before = page?.place?.before;
    const skipped = matches?.skipped ?? page?.skipped;
    patch(listTitle,
      h('div', h('h2', cause ? 'Records with this cause' : 'Records'),
        filtered && rows && h('p.note', !matches ? 'Counting the matches…' : matches.error ? `The matches cannot be counted. ${sentence(matches.error.message)}`
          : `${count(matched)} of ${plural(matches.total, 'dead letter')} ${matched === 1 ? 'matches' : 'match'}.`, ' ', h('a', { href: link({ key: null, where: null }) }, 'Clear the filter'))),
      filtered && matched > 0 && resolvers(spill, live, {
        which: { cause, key, where }, counted: matches, what: (n) => `the ${plural(n, 'matching dead letter')}`, label: ' matches', after: load,
        detail: facts([cause && ['Cause', h('code', causeText)], key && ['Key', spaced(key)], where && ['Where', h('code.bytes', where)]]),
      }));
    // The row that is opened goes into this page's own entry of the history, so that Back comes to it.
    const open = (id) => h('a.id', {
      href: link({ after }, id), 'aria-current': id === params.at && 'true', onclick: () => history.replaceState(null, '', link({ after, at: id })),
    }, id);
    patch(list, !rows ? pending(page, 'The dead letters') : [
      skipped && notice('warn', `The filter failed on ${plural(skipped.count, 'dead letter')}.`, `The first is ${skipped.first}: ${skipped.error}`),
      rows.length ? table(['Record', 'Key', 'Class', 'Error', '#Attempts', '#Holds', 'Last (UTC)'], rows.map((l) => [
        open(l.id), h('span.clip', l.key ? showKey(l.key) : h('i.note', 'deleted')), l.class, h('span.clip', l.error), count(l.attempts), count(l.holds), h('time', moment(l.last_at)),
      ])) : h('p.note', before ? 'No dead letter is left from here on.' : 'No dead letter matches.'),
      h('div.spread',
        h('p.note', rows.length > 0 && [`${count(before + 1)} to ${count(before + rows.length)}`, matched >= before + rows.length && ` of ${count(matched)}`]),
        h('div.actions',
          before > pageSize && h('a', { href: link({ at: 'list' }) }, 'First page'),
          before > 0 && h('a', { href: link({ after: page.place.previous_after, at: 'list' }) }, 'Previous page'),
          page.next_after && h('a', { href: link({ after: page.next_after, at: 'list' }) }, 'Next page'))),
    ]);
  }

  load().then(() => {
    if (!params.at || signal.aborted) return;
    const row = list.querySelector('[aria-current]');
    (row ?? listCard).scrollIntoView({ block: row ? 'center' : 'start' });
    row?.focus({ preventScroll: true });
  });
  return draw;
}
