import { at } from './api.js';
import { card, command, h } from './dom.js';
import { sentence } from './format.js';
import { prioritiesButton, resumeButton } from './steer.js';

export const lettersLink = (spill) => h('a', { href: `#/${at(spill, 'dead-letters')}` }, 'Open the dead letters');

// fromServer makes a sentence of a message that was written for the command line, and says where its flags go.
export const fromServer = (message) => sentence(message) +
  (/\s--?[a-z]/.test(message) ? ' This page cannot change that: start spillway serve again, in a terminal.' : '');

// stepsCard says what to do next. What the page can do has its control, and the rest is marked as work for a terminal.
export function stepsCard(spill, live) {
  const { steps } = live.data;
  const controls = { resume: resumeButton, priorities: prioritiesButton, dead_letters: lettersLink };
  return card('What to do next', !steps.length ? h('p.note', 'Nothing for now.') : h('ul.steps', steps.map((s, i) => h('li',
    s.terminal && [h('span.pill', 'Needs a terminal'), ' '], s.text,
    s.control && s.control !== steps[i - 1]?.control && h('div.actions', controls[s.control](spill, live)),
    s.command && command(s.command)))));
}
