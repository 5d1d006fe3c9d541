import { at } from './api.js';
import { changer, confirmChange } from './confirm.js';
import { field, h, notice, patch } from './dom.js';
import { sentence } from './format.js';

export const resumeButton = (spill, live) => changer(live, 'Resume', () => resume(spill, live), 'primary');

export const prioritiesButton = (spill, live) => changer(live, 'Priorities', () => prioritize(spill, live));

const replaying = ({ status }) => status.running.some((r) => r.role === 'replay');

export function controls(spill, live) {
  return h('div.actions',
    live.data.status.paused ? resumeButton(spill, live) : changer(live, 'Pause', () => pause(spill)),
    replaying(live.data) && changer(live, 'Tune', () => tune(spill, live)),
    prioritiesButton(spill, live));
}

const pause = (spill) => confirmChange({
  title: `Pause ${spill}?`, verb: 'Pause', path: at(spill, 'pause'),
  text: h('p', 'Every replay of this spill stops sending, also one that starts later. Calls in flight will end as usual.'),
  done: () => `Paused ${spill}.`, holds: ({ status }) => status.paused,
});

const resume = (spill, live) => confirmChange({
  title: `Resume ${spill}?`, verb: 'Resume', path: at(spill, 'resume'),
  text: h('p', replaying(live.data) ? 'The replays that are running start sending again.' : 'No replay is running, so nothing is sent until one is started in a terminal.'),
  done: () => `Resumed ${spill}.`, holds: ({ status }) => !status.paused,
});

// edits follows a dialog of settings. Only a field that was typed in is sent, whatever it holds, so that nothing typed is
// dropped and nothing else is overwritten. current gives the settings as they are now, and labels their names on the page.
function edits(fields, labels, current) {
  const [typed, opened] = [new Set(), current()];
  const meanwhile = h('div.alerts', { role: 'status' });
  function draw() {
    const changed = Object.keys(labels).filter((name) => String(current()[name]) !== String(opened[name]));
    patch(meanwhile, changed.length > 0 && notice('warn', 'Someone else has changed this meanwhile.', changed.map((name) =>
      `${labels[name]} is now ${shownSetting(current()[name])}, ${typed.has(name) ? 'which Apply replaces' : 'and stays so unless you edit it'}. `)));
  }
  const timer = setInterval(() => (meanwhile.isConnected ? draw() : clearInterval(timer)), 500);
  const oninput = ({ target }) => {
    typed.add(target.name);
    draw();
  };
  return {
    fields: [h('div.stack', { oninput }, fields), meanwhile],
    pick: (values) => Object.fromEntries([...typed].map((name) => [name, values[name]])),
    reword: (message) => (!typed.size ? 'Nothing was changed, since no field was edited.'
      : message.startsWith('no replay is running') ? 'The replay has ended, so there is nothing to tune. Starting another needs a terminal.'
        : sentence(message.replaceAll(/--[a-z-]+|^[a-z]+_[a-z_]+/g, (flag) => labels[flag.replace('--', '').replaceAll('-', '_')] ?? flag))),
  };
}

const shownSetting = (value) => (value === true ? 'on' : value === false ? 'off' : String(value || '') || 'not set');

function tune(spill, live) {
  const now = live.data.tuning;
  const labels = { rate: 'Rate', workers: 'Workers', slow_call_seconds: 'Slow call' };
  const number = (name, placeholder, more, hint) => field(labels[name], { name, type: 'number', placeholder, value: now[name] || null, ...more }, hint);
  const { fields, pick, reword } = edits([
    number('rate', 'No limit', { min: 0.001, step: 'any' }, 'Records a second, of all replays together.'),
    number('workers', 'Automatic', { min: 1, step: 1 }, 'Calls in flight, for each replay.'),
    number('slow_call_seconds', 'The default', { min: 0.001, step: 'any' }, 'Seconds after which a call counts against the breaker.'),
  ], labels, () => live.data.tuning);
  let applied;
  confirmChange({
    title: `Tune ${spill}`, verb: 'Apply', path: at(spill, 'tune'), fields, reword,
    text: h('p', 'This changes the replays that are running, and lasts as long as they do.'),
    body: (values) => Object.fromEntries(Object.entries(pick(values)).map(([name, value]) => [name, Number(value)])),
    done: (answer) => {
      applied = answer;
      return `Tuned ${spill}: ${answer.rate ? `a rate of ${answer.rate} a second` : 'no limit on the rate'}, ${answer.workers || 'automatic'} worker${answer.workers === 1 ? '' : 's'}` +
        `${answer.slow_call_auto ? '' : `, and a call is slow after ${answer.slow_call_seconds}s`}.`;
    },
    holds: ({ tuning }) => tuning.rate === applied.rate && tuning.workers === applied.workers,
  });
}

function prioritize(spill, live) {
  const now = live.data.priorities;
  const labels = { first: 'First', fresh_first: 'Sending new records first', tenant: 'Tenant', max_age: 'Maximum age', retry_dead: 'Retry dead letters' };
  const line = (name, placeholder, hint) => field(labels[name], { name, placeholder, value: now[name] || null }, hint);
  const { fields, pick, reword } = edits([
    h('label.field', h('span', labels.first),
      h('textarea', { name: 'first', rows: 2, spellcheck: 'false', placeholder: 'value.tier == "vip"' }, now.first.map((source) => source.replaceAll(/\s*\n\s*/g, ' ')).join('\n')),
      h('small', 'An expression on each line, the most urgent first.')),
    h('label.check', h('input', { type: 'checkbox', name: 'fresh_first', checked: now.fresh_first }), 'Send records that arrive now first'),
    line('tenant', 'value.shop', 'Each value gets a fair share of the calls, and its own breaker.'),
    line('max_age', 'No limit', 'Older records are filtered, and not delivered. Such as 1h.'),
    line('retry_dead', 'Never', 'The waits before each redrive, such as 5m,1h.'),
  ], labels, () => live.data.priorities);
  let applied;
  confirmChange({
    title: `Priorities of ${spill}`, verb: 'Apply', path: at(spill, 'tune'), fields, reword,
    text: h('p', 'The spill remembers these, and running replays follow them at once. Each key keeps its order. An empty field removes one.'),
    body: (values) => ({ priorities: pick({ ...values, first: values.first.split('\n').map((s) => s.trim()).filter(Boolean), fresh_first: 'fresh_first' in values }) }),
    done: (answer) => {
      applied = answer.priorities;
      return `${applied ? `The priorities of ${spill} are ${applied}.` : `${spill} has no priorities.`} ${answer.note ?? ''}`;
    },
    holds: ({ status }) => status.priorities?.flags === applied,
  });
}
