import { at } from './api.js';
import { changer, confirmChange } from './confirm.js';
import { field, h } from './dom.js';

export function controls(spill, live) {
  const { paused, running } = live.data.status;
  return h('div.actions',
    paused ? changer(live, 'Resume', () => resume(spill), 'primary') : changer(live, 'Pause', () => pause(spill)),
    running.some((r) => r.role === 'replay') && changer(live, 'Tune', () => tune(spill, live.data.tuning)),
    changer(live, 'Priorities', () => prioritize(spill, live.data.priorities)));
}

const pause = (spill) => confirmChange({
  title: `Pause ${spill}?`, verb: 'Pause', path: at(spill, 'pause'),
  text: h('p', 'Every replay of this spill stops sending, also one that starts later. Calls in flight will end as usual.'),
  done: () => `Paused ${spill}.`,
});

const resume = (spill) => confirmChange({
  title: `Resume ${spill}?`, verb: 'Resume', path: at(spill, 'resume'),
  text: h('p', 'The replays that are running start sending again.'),
  done: () => `Resumed ${spill}.`,
});

function tune(spill, now) {
  const number = (name, label, placeholder, more, hint) => field(label, { name, type: 'number', placeholder, value: now[name] || null, ...more }, hint);
  confirmChange({
    title: `Tune ${spill}`, verb: 'Apply', path: at(spill, 'tune'),
    text: h('p', 'This changes the replays that are running, and lasts as long as they do.'),
    fields: [
      number('rate', 'Rate', 'No limit', { min: 0.001, step: 'any' }, 'Records a second, of all replays together.'),
      number('workers', 'Workers', 'Automatic', { min: 1, step: 1 }, 'Calls in flight, for each replay.'),
      number('slow_call_seconds', 'Slow call', 'The default', { min: 0.001, step: 'any' }, 'Seconds after which a call counts against the breaker.'),
    ],
    // Only what was edited is sent, which leaves alone what someone else has tuned meanwhile.
    body: (values) => Object.fromEntries(Object.keys(now).map((name) => [name, Number(values[name])]).filter(([name, value]) => value !== now[name])),
    done: () => `Tuned ${spill}.`,
  });
}

function prioritize(spill, now) {
  const line = (name, label, placeholder, hint) => field(label, { name, placeholder, value: now[name] || null }, hint);
  confirmChange({
    title: `Priorities of ${spill}`, verb: 'Apply', path: at(spill, 'tune'),
    text: h('p', 'The spill remembers these, and running replays follow them at once. Each key keeps its order. An empty field removes one.'),
    fields: [
      h('label.field', h('span', 'First'),
        h('textarea', { name: 'first', rows: 2, spellcheck: 'false', placeholder: 'value.tier == "vip"' }, firstLines(now).join('\n')),
        h('small', 'An expression on each line, the most urgent first.')),
      h('label.check', h('input', { type: 'checkbox', name: 'fresh_first', checked: now.fresh_first }), 'Send records that arrive now first'),
      line('tenant', 'Tenant', 'value.shop', 'Each value gets a fair share of the calls, and its own breaker.'),
      line('max_age', 'Maximum age', 'No limit', 'Older records are filtered, and not delivered. Such as 1h.'),
      line('retry_dead', 'Retry dead letters', 'Never', 'The waits before each redrive, such as 5m,1h.'),
    ],
    body: (values) => {
      const edited = { ...values, first: values.first.split('\n').map((s) => s.trim()).filter(Boolean), fresh_first: 'fresh_first' in values };
      const was = { ...now, first: firstLines(now) };
      return { priorities: Object.fromEntries(Object.keys(now).map((name) => [name, edited[name]]).filter(([name, value]) => String(value) !== String(was[name]))) };
    },
    done: (answer) => `${answer.priorities ? `The priorities of ${spill} are ${answer.priorities}.` : `${spill} has no priorities.`} ${answer.note ?? ''}`,
  });
}

const firstLines = ({ first }) => first.map((source) => source.replaceAll(/\s*\n\s*/g, ' '));
