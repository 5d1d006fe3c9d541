import { at, download, every, get } from './api.js';
import { showNotice } from './confirm.js';
import { h, notice, patch, table } from './dom.js';
import { count, moment, sentence } from './format.js';

const pageSize = 1000;
const mostShown = 500;

export function timeline(root, { spill, signal }, live) {
  let events, error;
  let earlier = 0;
  every(2, signal, async () => {
    try {
      // The latest events are read again, since a change that is under way still adds to its counts.
      const kept = events?.slice(0, -20) ?? [];
      let dropped = earlier;
      for (let more = true; more && !signal.aborted;) {
        const answer = await get(at(spill, 'events'), { after: kept.at(-1)?.id, limit: pageSize });
        kept.push(...answer.events);
        dropped += kept.splice(0, Math.max(0, kept.length - mostShown)).length;
        more = answer.events.length === pageSize;
      }
      [events, earlier, error] = [kept, dropped, null];
    } catch (e) {
      error = e;
    }
    draw();
  });

  const saveReport = () => download(at(spill, 'report'), `${spill}-report.html`)
    .catch((e) => showNotice('bad', `The report could not be made. ${sentence(e.message)}`));

  function draw() {
    patch(root,
      h('div.spread', h('div', h('h1', 'Timeline'), h('p.note', `The audit trail of ${spill}, newest first`)),
        h('button', { onclick: saveReport, disabled: live.stale }, 'Download the report')),
      error && !live.stale && notice('bad', 'The timeline cannot be read.', sentence(error.message)),
      h('section.card', !events ? h('p.note', error ? 'Not known.' : 'Loading…') : !events.length ? h('p', 'Nothing has been done to this spill yet.') : [
        table(['When (UTC)', 'What', 'Who'], events.toReversed().map((e) =>
          [h('time', moment(e.at)), [h('div', e.text), h('code.note', e.command)], e.who])),
        earlier > 0 && h('p.note', `Not shown: ${count(earlier)} earlier events. See the report.`),
      ]));
  }
  return draw;
}
