import { at, every, get } from './api.js';
import { chart } from './chart.js';
import { consumersCard, consumersOf, consumersTrouble } from './consumers.js';
import { card, command, h, notice, patch, table, tile } from './dom.js';
import { clock, count, duration, plural, rate, sentence, short, unknown } from './format.js';
import { ledgerCard } from './ledger.js';
import { controls } from './steer.js';
import { tenantsCard, tenantsOf, tenantsTrouble } from './tenants.js';

const spans = [['5 min', 300e3], ['1 hour', 3600e3], ['All', Infinity]];
const timed = (points) => points.map((p) => ({ ...p, t: Date.parse(p.at) }));
const records = { unit: 'records', tick: short, exact: count, least: 1 };

export function overview(root, { spill, signal }, live) {
  const inState = (state) => ({ name: state, class: state, value: (p) => p.states[state] });
  const work = chart({ title: 'Staged work', ...records, series: ['pending', 'forwarded', 'unclaimed', 'held', 'dead'].map(inState) });
  const behind = chart({ title: 'Lag at the broker', ...records, series: [{ class: 'lag', value: (p) => p.lag }] });
  const speed = chart({ title: 'Throughput', unit: 'records settled a second', tick: short, exact: rate, least: 1, series: [{ class: 'delivered', value: (p) => p.rate }] });
  const latency = chart({ title: 'Latency', unit: 'mean time of a call', tick: duration, exact: duration, least: 0.0001, series: [{ class: 'latency', value: (p) => p.latency_seconds }] });
  const [top, picker, bottom] = [h('div.stack'), h('div.spread'), h('div.stack')];
  const charts = h('div.stack', picker, h('div.pair', [work, behind, speed, latency].map((c) => c.card)));
  root.append(top, charts, bottom);

  let span = Infinity;
  let history = { points: [], note: 'Loading…' };
  let lag = { state: 'measuring', history: [] };
  every(2, signal, async () => {
    // A rate needs the samples before it, so a few are read again. Now and then all are, as the store has thinned them.
    const known = history.points.length > 4 && history.points.length < 2000 ? history.points : [];
    history = await get(at(spill, 'samples'), { after: known.at(-4)?.at }).then(
      (answer) => ({ points: [...known, ...timed(answer.samples).filter((p) => p.t > (known.at(-1)?.t ?? 0))] }),
      (error) => ({ points: history.points, note: sentence(error.message) }));
  });
  every(2, signal, async () => {
    lag = await get(at(spill, 'lag')).then(
      (answer) => ({ ...answer, history: timed(answer.history) }),
      () => ({ state: 'unknown', history: lag.history }));
  });

  return function draw() {
    charts.hidden = !live.data;
    if (!live.data) return patch(top, h('h1', spill), h('p.note', live.error ? 'Nothing is known of this spill until it can be read.' : 'Loading…'));
    const { status, meanings } = live.data;
    const replays = status.running.filter((r) => r.role === 'replay');
    const [tone, headline, why] = live.stale ? ['', 'Unknown', 'Drains and replays do not depend on this console.'] : situation(status, replays);
    // While something runs, the charts come first. Otherwise the next step does.
    const ledgerAndSteps = h('div.pair', ledgerCard(status, meanings), card('What to do next', status.next.length
      ? h('ul.steps', status.next.map((s) => h('li', s.why, s.command && command(s.command))))
      : h('p.note', 'Nothing for now.')));
    patch(top,
      h('div.spread',
        h('div', h('h1', status.spill), h('p.note', `${status.group ? `Group ${status.group} on` : 'A plain copy of'} ${status.topics.join(', ')}`),
          status.priorities && h('p.note', 'Priorities: ', h('code', status.priorities.flags))),
        controls(spill, live)),
      h(`div.headline.${tone}`, h('strong', headline), h('span', why)),
      h('div.stack.alerts', lostNotice(status), !live.stale && replays.some((r) => r.progress?.look_ahead === 'full') &&
        notice('warn', 'The replay can look no further ahead.', 'Later records, urgent or not, wait until earlier ones are settled.'),
      !live.stale && lag.state === 'unavailable' &&
        notice('warn', 'The lag cannot be measured.', `${sentence(lag.error)} Replay from the store does not depend on it.`)),
      h('div.tiles', tiles(spill, live, replays, lag)),
      !live.stale && consumersCard(status, consumersOf(replays)),
      !live.stale && tenantsCard(tenantsOf(replays)),
      !status.running.length && ledgerAndSteps);

    patch(picker, h('p.note', history.note && history.points.length ? `The charts are not live. ${history.note}` : `Times are in UTC.${history.points.some((p) => p.breaker_open) ? ' Shaded: the breaker was open.' : ''}`),
      h('div.choice', { role: 'group', 'aria-label': 'The time that the charts span' }, spans.map(([label, value]) =>
        h('button', { 'aria-pressed': String(span === value), onclick: () => { span = value; draw(); } }, label))));
    const to = Date.parse(live.data.now) + Date.now() - live.at;
    const from = span < Infinity ? to - span : Math.min(to - 60e3, history.points[0]?.t ?? to, lag.history[0]?.t ?? to);
    work.draw({ from, to, points: history.points, empty: history.note ?? 'No drain or replay ran in this time.' });
    speed.draw({ from, to, points: history.points, empty: history.note ?? 'No replay ran for long in this time.' });
    latency.draw({ from, to, points: history.points, empty: history.note ?? 'No call was timed in this time.' });
    behind.draw({ from, to, points: lag.history, empty: lagNotes[lag.state] ?? 'Not measured in this time.' });

    patch(bottom, status.running.length > 0 && ledgerAndSteps,
      status.stuck.length > 0 && card('Records that keep failing', table(['Record', '#Failures', 'Since', 'Error'],
        status.stuck.map((s) => [h('code', s.id), count(s.failures), clock(s.since), s.error]))),
      status.running.length > 0 && card('Running', table(['What', 'Where', 'Since', 'Workers busy', 'Breaker'],
        status.running.map(({ role, process, since, progress: p }) => [role, process, clock(since), p ? `${p.busy} of ${p.workers}` : unknown, p?.breaker ?? unknown]))));
  };
}

const lagNotes = { measuring: 'Asking the broker…', no_group: 'This spill has no group.', unavailable: 'Cannot be measured.', unknown: 'Not known.' };

const openBreaker = (replays) => replays.find((r) => r.progress && r.progress.breaker !== 'closed')?.progress;

// situation is the one thing to know about a spill: a tone, a few words, and why.
function situation({ states, paused, running, lost, last_replay: stop }, replays) {
  const note = replays.find((r) => r.progress?.note)?.progress.note;
  const dead = plural(states.dead, 'dead letter') + (states.held ? `, holding ${plural(states.held, 'later record')}` : '');
  if (paused) return ['warn', 'Paused', 'No replay sends anything until someone resumes it.'];
  if (openBreaker(replays)) return ['bad', 'The target is in trouble', sentence(openBreaker(replays).note ?? 'the breaker is open')];
  const consumers = consumersOf(replays);
  if (consumersTrouble(consumers)) return consumersTrouble(consumers);
  if (tenantsTrouble(tenantsOf(replays))) return tenantsTrouble(tenantsOf(replays));
  if (replays.length) return ['busy', consumers ? 'Forwarding' : 'Replaying', note ? sentence(note) : ''];
  if (stop) return [['limit', 'interrupted'].includes(stop.reason) ? 'warn' : 'bad', 'The replay has stopped', `${stop.why} ${stop.next}`];
  if (running.length) return ['busy', 'Draining', 'Records are being staged. No replay is running.'];
  if (states.pending) return ['warn', 'No replay is running', `${plural(states.pending, 'record')} to deliver.`];
  if (states.forwarded) return ['warn', 'No replay is running', `${plural(states.forwarded, 'forwarded record')} that no commit has been seen for.`];
  if (states.dead + states.held) return ['bad', 'A person must act', `${dead}.`];
  if (states.unclaimed) return ['warn', 'Staged, but not claimed', `${plural(states.unclaimed, 'record')} that the application has yet to consume.`];
  if (states.degraded) return ['warn', 'The fallback took some', `${plural(states.degraded, 'record')} that the target has not seen.`];
  return [lost.length ? 'warn' : 'good', 'Settled', 'Every staged record is settled.'];
}

function lostNotice({ lost }) {
  const ranges = lost.slice(0, 8).map((l) => `${l.topic}:${l.partition} offsets ${l.from} to ${l.to - 1}`).join(', ');
  return lost.length > 0 && notice('bad', `${plural(lost.reduce((n, l) => n + l.to - l.from, 0), 'offset')} lost.`,
    `They expired at the broker before they could be staged: ${ranges}${lost.length > 8 ? ' and more' : ''}. Only their producer can send them again.`);
}

function timeLeft({ states, paused, running }, replays, speed) {
  const left = states.pending + states.forwarded;
  if (!left) return [unknown, 'Nothing is pending'];
  if (paused) return [unknown, 'Paused'];
  if (!replays.length) return [unknown, 'No replay is running'];
  const consumers = consumersOf(replays);
  if (consumers?.error) return [unknown, 'The group cannot be read'];
  if (consumers?.stalled_count) return [unknown, 'A partition does not move'];
  if (tenantsOf(replays)?.down) return [unknown, 'A tenant is down'];
  if (openBreaker(replays) || !speed) return [unknown, 'Nothing gets through'];
  return [duration(Math.ceil(left / speed)), running.length > replays.length ? 'For what is staged so far' : 'At the present rate'];
}

function tiles(spill, live, replays, lag) {
  const labels = ['Pending', 'Time left', 'Throughput', 'Breaker', 'Dead letters', 'Lag at the broker'];
  if (live.stale) return labels.map((label) => tile(label, unknown, 'Not known'));
  const { status } = live.data;
  const { pending, forwarded, dead, held } = status.states;
  const reports = replays.map((r) => r.progress).filter(Boolean);
  // Each replay reports the rate of the whole spill, so their rates are not added.
  const consumers = consumersOf(replays);
  const speed = reports.length && !consumers?.error ? Math.max(...reports.map((p) => p.rate)) : null;
  const slowest = Math.max(0, ...reports.map((p) => p.latency_seconds));
  const idle = replays.length ? 'No report yet' : 'No replay is running';
  const open = openBreaker(replays);
  return [
    [count(pending), `of ${count(status.staged)} staged`],
    timeLeft(status, replays, speed),
    [rate(speed), consumers ? 'Committed by the consumers' : reports.length ? speed > 0 && slowest > 0 && `${duration(slowest)} a call` : idle],
    open ? [open.breaker, 'Only probes are sent', 'bad'] : reports.length ? ['closed', 'Calls are allowed'] : [unknown, idle],
    [dead ? h('a', { href: `#/${at(spill, 'dead-letters')}` }, count(dead)) : '0', held > 0 && `holding ${count(held)} more`, dead ? 'bad' : ''],
    lag.state === 'measured' ? [count(lag.report.lag), `${count(lag.report.lag + pending + forwarded + held + dead)} with staged work`] : [unknown, lagNotes[lag.state].replace(/\.$/, '')],
  ].map((rest, i) => tile(labels[i], ...rest));
}
