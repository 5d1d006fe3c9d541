import { h, notice, patch } from './dom.js';
import { clock } from './format.js';

// Each spill has its latest notice, which is shown on its own pages until it is dismissed.
const notices = new Map();
let shownSpill, shownLive, drawPage;

// noticesHere returns the function that tells of the spill whose page is open now, wherever the tab is by then.
// A notice with a holds function is dropped once that is false of the spill's live data.
export function noticesHere(holds) {
  const spill = shownSpill;
  return (tone, message) => {
    notices.set(spill, { tone, message, holds: tone === 'good' && holds, at: Date.now() });
    drawPage?.(); // In the same frame, so that the notice never stands beside the state before it.
    drawNotices(shownSpill, shownLive);
  };
}

// drawNotices shows the notice of a page's spill. A failure is shown on every page, so that leaving cannot hide it.
export function drawNotices(spill, live, draw = drawPage) {
  [shownSpill, shownLive, drawPage] = [spill, live, draw];
  const own = notices.get(spill);
  if (own?.holds && !live.stale && live.askedAt > own.at && !own.holds(live.data)) notices.delete(spill);
  const dismiss = (name) => {
    notices.delete(name);
    drawNotices(shownSpill, shownLive);
  };
  patch(document.getElementById('done'), [...notices].filter(([name, { tone }]) => name === spill || tone === 'bad').map(([name, { tone, message, at }]) =>
    notice(tone, [name && `${name} · `, clock(at)], h('span', message), h('button.quiet', { onclick: () => dismiss(name) }, 'Dismiss'))));
}
