import { at, get, query } from './api.js';
import { bar, card, field, h, notice, patch, table } from './dom.js';
import { clock, count, moment, plural, sentence } from './format.js';
import { resolvers } from './resolve.js';

// Counting a million dead letters takes seconds, so they are read on demand and not each second.
export function letters(root, { spill, params }, live) {
  const { cause, where, after } = params;
  const link = (values) => `#/${at(spill, 'dead-letters')}${query(values)}`;
  const [head, causes, list] = [h('div.stack'), h('div'), h('div.stack')];
  const search = h('form.search',
    field('Only where', { name: 'where', value: where, placeholder: 'key == "A17"' }, 'An expression, as for --where. It sees key, value, headers, error, class and attempts.'),
    h('button', 'Filter'));
  search.onsubmit = (event) => {
    event.preventDefault();
    location.hash = link({ cause, where: search.elements.where.value.trim() });
  };
  const listTitle = h('div.spread');
  const listCard = h('section.card.stack', listTitle, search, list);
  root.append(head, causes, listCard);

  let summary, page, readAt, away;
  function load() {
    summary = page = null;
    readAt = Date.now();
    const failed = (error) => ({ error });
    get(at(spill, 'causes'), { limit: cause ? 1000 : 50 }, 70).catch(failed).then((answer) => { summary = answer; draw(); });
    get(at(spill, 'dead-letters'), { cause, where, after, limit: 50 }, 70).catch(failed).then((answer) => { page = answer; draw(); });
  }
  const pending = (answer, what) => (!answer ? h('p.note', 'Loading…') : live.error ? h('p.note', 'Not known.')
    : notice('bad', `${what} cannot be read.`, sentence(answer.error.message)));

  function draw() {
    if (away && !live.error) load();
    away = Boolean(live.error);
    const dead = live.stale ? null : live.data.status.states.dead;
    const total = summary?.total;
    const countedAt = `counted at ${clock(readAt)} UTC`;
    patch(head,
      h('div.spread',
        h('div', h('h1', 'Dead letters'), h('p.note', `Of ${spill}`, total != null && `, as read at ${clock(readAt)} UTC`)),
        h('div.actions', h('button', { onclick: load }, 'Refresh'),
          total > 0 && !cause && !where && resolvers(spill, live, { which: { all: true }, counted: summary, what: (n) => `the ${plural(n, 'dead letter')} ${countedAt}`, label: ' all', after: load }))),
      dead != null && total != null && dead !== total && notice('warn', `The spill now has ${plural(dead, 'dead letter')}.`, 'Refresh to see what has changed.'));

    listCard.hidden = total === 0;
    if (total === 0) return patch(causes, card('No dead letters', h('p', 'A record that the target will not take waits here, until someone redrives or discards it.')));
    const shown = summary?.causes?.filter((c) => !cause || c.id === cause);
    patch(causes, !shown ? card('Causes', pending(summary, 'The causes')) : h('section.card',
      h('div.spread', h('h2', cause ? 'One cause' : `${plural(total, 'dead letter')}, ${plural(shown.length + summary.more_causes, 'cause')}`), cause && h('a', { href: link({ where }) }, 'All causes')),
      !shown.length && h('p.note', summary.more_causes ? 'This is not among the largest causes.' : 'No dead letter has this cause now.'),
      !cause && summary.more_causes > 0 && h('p.note', `These are the ${shown.length} largest.`),
      h('ul.causes', shown.map((c) => h('li',
        h('div.size', h('b', count(c.count)), bar(`${count(c.count)} of ${count(total)}`, [['dead', c.count / total]])),
        h('div.what', h('a.cause', { href: link({ cause: c.id }) }, c.cause),
          h('p.note', c.example.class === 'skipped' && 'Skipped · ', `${c.holds ? `Holding ${plural(c.holds, 'record')} · ` : ''}first ${moment(c.first_at)} · last ${moment(c.last_at)}`)),
        resolvers(spill, live, {
          which: { cause: c.id }, counted: { count: c.count, as_of: summary.as_of },
          what: (n) => `the ${plural(n, 'dead letter')} of this cause ${countedAt}`, detail: c.cause, after: load,
        }))))));

    const rows = page?.dead_letters;
    patch(listTitle, h('h2', cause ? 'Records with this cause' : 'Records'), where && rows?.length > 0 &&
      resolvers(spill, live, {
        which: { cause, where }, counted: () => get(at(spill, 'causes'), { cause, where, limit: 1 }, 70),
        what: (n) => `the ${n == null ? 'matching dead letters' : plural(n, 'matching dead letter')}`, detail: where, label: ' matches', after: load,
      }));
    patch(list, !rows ? pending(page, 'The dead letters') : [
      page.skipped && notice('warn', `The expression failed on ${plural(page.skipped.count, 'dead letter')}.`, `The first is ${page.skipped.first}: ${page.skipped.error}`),
      rows.length ? table(['Record', 'Class', 'Error', '#Attempts', '#Holds', 'Last (UTC)'], rows.map((l) => [
        h('a.id', { href: `#/${at(spill, 'dead-letters', l.id)}` }, l.id), l.class, h('span.clip', l.error), count(l.attempts), count(l.holds), h('time', moment(l.last_at)),
      ])) : h('p.note', 'No dead letter matches.'),
      h('div.actions', after && h('a', { href: link({ cause, where }) }, 'First page'), page.next_after && h('a', { href: link({ cause, where, after: page.next_after }) }, 'Next page')),
    ]);
  }
  load();
  return draw;
}
