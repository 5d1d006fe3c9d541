import { at, get, query } from './api.js';
import { bar, card, field, h, notice, patch, remembered, svg, table, tile } from './dom.js';
import { bytes, clock, count, duration, percent, rate, sentence, short, unknown } from './format.js';
import { fromServer } from './steps.js';

// The figures have the names of the plan command's flags. Some are assumed if they are left empty. The server does all the arithmetic.
const inputs = [
  ['lag', 'Lag', 'Records that wait, such as 1.2M'],
  ['produce-rate', 'Produce rate', 'Records that arrive a second'],
  ['consumer-rate', 'Consumer rate', 'A second, for one consumer'],
  ['consumers', 'Consumers', 'How many there are', '1'],
  ['partitions', 'Partitions', 'Empty sets no ceiling'],
  ['within', 'Catch up within', 'Such as 30m', '30m'],
  ['headroom', 'Headroom', 'Spare capacity, such as 20%'],
  ['retention', 'Retention', 'Such as 7d; 0 is for ever', '7d'],
  ['retention-bytes', 'Retention by size', 'For each partition, if any'],
  ['message-size', 'Message size', 'Such as 1KB'],
  ['rebalance-pause', 'Rebalance pause', 'Such as 30s'],
];
const tones = { healthy: 'good', warning: 'warn', danger: 'bad' };
const options = { wait: 'Wait', add_consumers: 'Add consumers', raise_retention: 'Raise retention', drain: 'Drain', recover: 'Recover' };

const labels = Object.fromEntries(inputs);

// The tab keeps the figures, and where they came from, while other pages are open.
const kept = () => JSON.parse(remembered('sessionStorage', 'calculator'));

export function calculator(root, { params, lastSpill, signal }, live) {
  const system = h('select', { name: 'system' });
  const form = h('form.inputs', { onsubmit: () => false, oninput: () => { chosen = origin = measuring = null; calculate(); } },
    h('label.field', h('span', 'System'), system),
    inputs.map(([name, label, hint, assumed]) => field(label, { name, placeholder: assumed && `Taken as ${assumed}` }, hint)));
  const [starts, answer, details] = [h('div.stack'), h('div.stack.answer'), h('div.stack.details')];
  root.append(h('div', h('h1', 'Calculator'), h('p.note', 'When a group catches up, and whether retention gets there first. The rates are taken to stay as they are.')),
    h('div.calculator', answer, card('Figures', starts, form, h('p.note', 'The page’s address holds these figures: copy it to share them.')), details));

  let presets, loading, chosen, origin, measuring, plan, error;
  let asked = 0;

  function fill(name, figures, from) {
    [chosen, origin, measuring] = [name, from, null];
    for (const [input] of inputs) form.elements[input].value = figures[input] ?? '';
    if (figures.system) system.value = figures.system;
    calculate();
  }
  const fromPreset = (p) => fill(p.name, p.figures, `The preset ${p.name} is only an example: change it to fit.`);

  // fromBroker waits for the broker's second measurement, since the first has no rates. An edit meanwhile ends the wait.
  async function fromBroker() {
    const mine = (measuring = `Measuring the group of ${lastSpill}…`);
    draw();
    for (; measuring === mine && !signal.aborted; await new Promise((resolve) => { setTimeout(resolve, 500); })) {
      const lag = await get(at(lastSpill, 'lag')).catch((e) => ({ error: e.message }));
      if (measuring !== mine || signal.aborted) return;
      if (lag.figures && lag.history.length > 1) {
        return fill(`spill ${lastSpill}`, lag.figures, `Measured at the broker for ${lastSpill} at ${clock(lag.history.at(-1).at)} UTC, without staged work. What is empty could not be measured.`);
      }
      if (lag.error || lag.state === 'no_group') {
        [measuring, origin] = [null, `Not measured, so these figures are not those of ${lastSpill}. ${lag.error ? fromServer(lag.error) : 'It has no group.'}`];
        return draw();
      }
    }
  }

  async function calculate() {
    const figures = Object.fromEntries(new FormData(form));
    const thisRequest = ++asked;
    // Also without a plan, or the address would share the figures that were there before.
    remembered('sessionStorage', 'calculator', JSON.stringify({ chosen, figures, origin }));
    const result = get('plan', figures).then((p) => [p, null], (e) => [null, e]);
    if (!signal.aborted) history.replaceState(null, '', `#/calculator${query(figures)}`);
    const settled = await result;
    if (thisRequest !== asked || signal.aborted) return;
    [plan, error] = settled;
    draw();
  }

  async function load() {
    loading = true;
    try {
      const known = await get('presets');
      if (signal.aborted) return;
      presets = known.presets;
      patch(system, known.systems.map((name) => h('option', name)));
      const before = kept();
      if (Object.keys(params).length && query(params) !== query(before?.figures ?? {})) fill(null, params);
      else if (before) fill(before.chosen, before.figures, before.origin);
      else fromPreset(presets[0]);
    } catch (e) {
      error = e;
    }
    loading = false;
  }

  function draw() {
    const choice = (name, label, onclick) => h('button', { type: 'button', 'aria-pressed': String(chosen === name), onclick }, label);
    patch(starts, h('div.choice', { role: 'group', 'aria-label': 'Start from' },
      presets?.map((p) => choice(p.name, p.name, () => fromPreset(p))), presets && lastSpill && choice(`spill ${lastSpill}`, 'Measure the spill’s group', fromBroker)),
    (measuring ?? origin) && h('p.note', measuring ?? origin));
    patch(answer, plan ? verdict(plan) : !error ? h('p.note', 'Loading…')
      : notice(error.code === 'bad_request' ? 'warn' : 'bad', 'No plan.', sentence(error.message.replace(/^[a-z-]+(?=:)|(?<=figure for )\S+/, (name) => labels[name] ?? name))));
    patch(details, plan && outcome(plan, details.clientWidth - 34));
  }

  return () => {
    if (!presets && !loading) load();
    else if (error?.code === 'no_server' && !live.stale) calculate();
    draw();
  };
}

const verdict = (p) => [
  h(`div.headline.${tones[p.risk]}`, { role: 'status' }, h('strong', p.risk.replace(/^./, (c) => c.toUpperCase())), h('span', p.verdict)),
  h('p.reason', h('b', 'Why: '), p.risk_reason),
];

// withArrivals gives the catch-up of a plan or an option with what arrives during the rebalance pause, where that differs.
function withArrivals({ catch_up_seconds: formula, catch_up_with_arrivals_seconds: longer }) {
  return duration(longer) !== duration(formula) && h('div.note', `${longer == null ? 'Never' : duration(longer)} with what arrives during the pause`);
}

function outcome(p, width) {
  const never = p.catch_up_seconds == null;
  const meter = (label, value, tone, share) =>
    h('div.meter', h('div.spread', h('b', label), h('span', value)), bar(`${label}: ${value}`, [[tone, Math.min(1, share)]]));
  const retention = p.retention_seconds == null ? ['No limit in reach', 'good', 0]
    : p.retention_used == null ? [never ? 'Never catches up' : 'Not known', tones[p.risk], never ? 1 : 0]
      : [`${percent(p.retention_used)} of ${duration(p.retention_seconds)}`, tones[p.risk], p.retention_used];
  const needed = p.needed_consumers;
  return [
    h('div.tiles.three',
      tile('Catches up in', never ? 'Never' : duration(p.catch_up_seconds), [withArrivals(p), `Net drain ${rate(p.net_drain_rate)}`], never ? 'bad' : ''),
      tile('Consumers needed', count(needed), p.exceeds_partitions ? `More than the ${count(p.partitions)} partitions can feed` : `There are ${count(p.consumers)}`, p.exceeds_partitions ? 'warn' : ''),
      tile('Age of the lag', duration(p.lag_age_seconds), p.backlog_bytes != null && `${bytes(p.backlog_bytes)} of records`)),
    h('section.card',
      meter('Retention used', ...retention),
      meter('Capacity taken by new records', `${rate(p.produce_rate)} of ${rate(p.consume_rate)}`, p.net_drain_rate > 0 ? 'busy' : 'bad', p.consume_rate ? p.produce_rate / p.consume_rate : 1),
      needed != null && meter('Consumers at work, of those needed', `${count(p.effective_consumers)} of ${count(needed)}`,
        p.effective_consumers >= needed ? 'good' : 'warn', needed ? p.effective_consumers / needed : 1)),
    p.curve.some((point) => point.lag > 0) && card(['Lag from now on', h('small', ' records')], curve(p, width)),
    card('Options', table(['Option', 'Catches up in', 'Risk', 'How'], p.options.map((o) => [
      h('span.whole', options[o.name] ?? o.name), o.catch_up_seconds != null ? [duration(o.catch_up_seconds), withArrivals(o)] : o.name === 'drain' || (o.name === 'recover' && !p.consumer_rate) ? unknown : 'never',
      h(`span.pill.${tones[o.risk]}`, o.risk), o.detail])),
    h('p.note', 'This page only calculates. A drain or a recovery needs a terminal.')),
    p.lag > 0 && card('Room for a drain',
      h('p', p.rows_room_bytes == null ? 'Not known.' : `About ${bytes(p.rows_room_bytes)} as rows, and at most ${bytes(p.packs_room_bytes)} as packs.`),
      h('p.note', p.room_basis), p.pack_advice && h('p', p.pack_advice)),
    p.warnings.length + p.advice.length > 0 && card('Worth knowing', h('ul.steps', [...p.warnings, ...p.advice].map((s) => h('li', s)))),
  ];
}

function curve({ curve: points, retention_lag: limit, risk }, width) {
  const [left, right, top, floor] = [52, width - 12, 10, 146];
  const span = points.at(-1).seconds;
  const peak = Math.max(...points.map((p) => p.lag));
  const limited = limit != null && limit <= 2 * peak;
  const most = limited ? Math.max(peak, limit) : peak;
  const x = (seconds) => left + (seconds / span) * (right - left);
  const y = (lag) => floor - (lag / most) * (floor - top);
  const line = points.map((p) => `${x(p.seconds)},${y(p.lag)}`).join('L');
  return h('div.plot', svg('svg', { width, height: 168, role: 'img', 'aria-label': `The lag goes from ${count(points[0].lag)} to ${count(points.at(-1).lag)} in ${duration(span)}` },
    [0, 0.5, 1].map((share, i) => [
      svg('line', { class: 'grid', x1: left, x2: right, y1: y(most * share), y2: y(most * share) }),
      svg('text', { x: left - 7, y: y(most * share) + 4, 'text-anchor': 'end' }, short(most * share)),
      svg('text', { x: x(span * share), y: 164, 'text-anchor': ['start', 'middle', 'end'][i] }, i ? `in ${duration(span * share)}` : 'now'),
    ]),
    svg('path', { class: `area ${tones[risk]}`, d: `M${left},${floor}L${line}V${floor}` }),
    svg('path', { class: `line ${tones[risk]}`, d: `M${line}` }),
    limited && [
      svg('line', { class: 'cursor', x1: left, x2: right, y1: y(limit), y2: y(limit) }),
      svg('text', { x: left + 6, y: y(limit) + 14 }, 'Above this, records expire unread'),
    ]));
}
