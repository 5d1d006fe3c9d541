import { at, every, get } from './api.js';
import { chart } from './chart.js';
import { consumersCard, consumersOf, consumersTrouble } from './consumers.js';
import { card, h, notice, patch, table, tile } from './dom.js';
import { clock, count, duration, plural, rate, sentence, short, unknown } from './format.js';
import { ledgerCard, stopTone } from './ledger.js';
import { controls } from './steer.js';
import { fromServer, lettersLink, stepsCard } from './steps.js';
import { tenantsCard, tenantsOf, tenantsTrouble } from './tenants.js';

const spans = [['5 min', 300e3], ['1 hour', 3600e3], ['All', Infinity]];
const timed = (points) => points.map((p) => ({ ...p, t: Date.parse(p.at) }));
const records = { unit: 'records', tick: short, exact: count, least: 1 };

export function overview(root, { spill, signal }, live) {
  const inState = (state) => ({ name: state, class: state, value: (p) => p.states[state] });
  const work = chart({ title: 'Staged work', ...records, series: ['pending', 'forwarded', 'unclaimed', 'held', 'dead'].map(inState) });
  const behind = chart({ title: 'Lag at the broker', ...records, series: [{ class: 'lag', value: (p) => p.lag }] });
  const speed = chart({ title: 'Throughput', unit: 'records settled a second', tick: short, exact: rate, least: 0.01, series: [{ class: 'delivered', value: (p) => p.rate }] });
  const latency = chart({ title: 'Latency', unit: 'mean time of a call', tick: duration, exact: duration, least: 0.0001, series: [{ class: 'latency', value: (p) => p.latency_seconds }] });
  const [top, picker, bottom] = [h('div.stack'), h('div.spread'), h('div.stack')];
  const charts = h('div.stack', picker, h('div.pair', [work, behind, speed, latency].map((c) => c.card)));
  root.append(top, charts, bottom);

  let span = Infinity;
  let history = { points: [], note: 'Loading…' };
  let lag = { state: 'measuring', history: [] };
  every(2, signal, async () => {
    // A rate needs the samples before it, so a few are read again. Now and then all are, as the store has thinned them.
    const known = history.points.length > 32 && history.points.length < 2000 ? history.points : [];
    history = await get(at(spill, 'samples'), { after: known.at(-32)?.at }).then(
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
    const [tone, headline, why] = live.stale ? ['', 'Unknown', 'Drains and replays do not depend on this console.'] : situation(live.data, replays);
    // While something runs, the charts come first. Otherwise the next step does.
    const ledgerAndSteps = h('div.pair', ledgerCard(status, meanings), stepsCard(spill, live));
    patch(top,
      h('div.spread',
        h('div', h('h1', status.spill), h('p.note', `${status.group ? `Group ${status.group} on` : 'A plain copy of'} ${status.topics.join(', ')}`),
          status.priorities && h('p.note', 'Priorities: ', h('code', status.priorities.flags))),
        controls(spill, live)),
      h(`div.headline.${tone}`, h('strong', headline), h('span', why)),
      h('div.stack.alerts', lostNotice(status), protectedNotices(status), !live.stale && replays.some((r) => r.progress?.look_ahead === 'full') &&
        notice('warn', 'The replay can look no further ahead.', 'Later records, urgent or not, wait until earlier ones are settled.'),
      !live.stale && lag.state === 'unavailable' &&
        notice('warn', 'The lag cannot be measured.', `${fromServer(lag.error)} Replay from the store does not depend on it.`)),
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

const startReplay = 'This page cannot start a replay: that needs a terminal.';

// replayNote is what holds a replay back, with the page's controls in the place of the flags that it names.
function replayNote(replays, { tuning, read_only: readOnly }) {
  const note = replays.find((r) => r.progress?.note)?.progress.note;
  const tune = (what) => (readOnly ? '' : `; ${what}`);
  return !note ? '' : sentence(note
    .replace(/held to --rate \S+?(?=;|$)/, `held to a rate of ${tuning.rate} a second${tune('Tune changes that')}`)
    .replace(/ \(with tune --workers auto, (.*?)\)/, (_, gain) => (readOnly ? '' : ` (if you empty Workers under Tune, ${gain})`))
    .replace('--retry-dead has', 'it has').replace('past --max-age', 'past the maximum age'));
}

// situation is the one thing to know about a spill: a tone, a few words, and why.
function situation(data, replays) {
  const { spill, states, paused, running, lost, last_replay: stop, protected: kept } = data.status;
  const dead = plural(states.dead, 'dead letter') + (states.held ? `, holding ${plural(states.held, 'later record')}` : '');
  if (paused) {
    return ['warn', 'Paused', `No replay sends anything until ${data.read_only ? 'someone resumes it. This console is read-only, so that needs a terminal' : 'you press Resume'}.` +
      (!replays.length && states.pending ? ` None is running either. ${startReplay}` : '')];
  }
  if (openBreaker(replays)) return ['bad', 'The target is in trouble', replayNote([{ progress: openBreaker(replays) }], data) || 'The breaker is open.'];
  const consumers = consumersOf(replays);
  if (consumersTrouble(consumers)) return consumersTrouble(consumers);
  if (tenantsTrouble(tenantsOf(replays))) return tenantsTrouble(tenantsOf(replays));
  if (replays.length) return ['busy', consumers ? 'Forwarding' : 'Replaying', replayNote(replays, data)];
  if (stop) return [stopTone(stop), 'The replay has stopped', [`${stop.why} `, stop.reason.startsWith('max_dead') && [lettersLink(spill), '. '], startReplay]];
  if (running.length) return ['busy', 'Draining', 'Records are being staged. No replay is running.'];
  if (states.pending) return ['warn', 'No replay is running', `${plural(states.pending, 'record')} to deliver. ${startReplay}`];
  if (states.forwarded) return ['warn', 'No replay is running', `${plural(states.forwarded, 'forwarded record')} that no commit has been seen for. ${startReplay}`];
  if (states.dead + states.held) return ['bad', 'A person must act', [`${dead}. `, lettersLink(spill), data.read_only ? '.' : ' to redrive or discard them.']];
  if (kept?.missed) return ['bad', 'A person must act', 'A watch has kept records that the application may have missed. Claiming them needs a terminal.'];
  if (kept?.spare && kept.behind) return ['bad', 'A person must act', 'The offset of the group has expired, so the application may skip the records that a watch has copied. Claiming them needs a terminal.'];
  if (kept?.spare && kept.spare === states.unclaimed) return ['warn', 'Protected', `A watch has copied ${plural(kept.spare, 'record')} against retention, and deletes each once it is consumed.`];
  if (states.unclaimed) return ['warn', 'Staged, but not claimed', `${plural(states.unclaimed, 'record')} that the application has yet to consume. Claiming them needs a terminal.`];
  if (states.degraded) return ['warn', 'The fallback took some', `${plural(states.degraded, 'record')} that the target has not seen. Delivering them needs a terminal.`];
  return [lost.length || kept?.lost || kept?.maybe_lost ? 'warn' : 'good', 'Settled', 'Every staged record is settled.'];
}

function protectedNotices({ protected: kept }) {
  if (!kept) return false;
  const within = (kept.lost_in ?? []).slice(0, 8).map((l) => `${l.topic}:${l.partition} offsets ${l.from} to ${l.to - 1}`).join(', ');
  return [
    kept.missed > 0 && notice('warn', `${plural(kept.missed, 'record')} kept that the application may never read.`,
      'They expired under it, or it jumped over them. They are safe in this spill, and stay unclaimed until someone delivers them or gives them up.'),
    kept.lost > 0 && notice('bad', `${plural(kept.lost, 'offset')} lost.`, `They expired before a watch could copy them, within ${within}. Only their producer can send them again.`),
    kept.maybe_lost > 0 && notice('bad', `${plural(kept.maybe_lost, 'offset')} may be lost.`,
      `They expired uncopied, within ${within}. The application either consumed them in time or jumped over them.`),
  ];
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
  const reports = replays.map((r) => r.progress);
  const seconds = reports.find((p) => p?.seconds_left != null)?.seconds_left;
  if (openBreaker(replays) && !speed) return [unknown, 'Nothing gets through'];
  if (openBreaker(replays)) return [unknown, 'The breaker is open'];
  if (seconds == null) return [unknown, speed === 0 ? 'Nothing gets through' : 'Measuring the rate'];
  return [roughly(seconds), running.length > replays.length ? 'For what is staged so far' : 'At the recent rate'];
}

// roughly leaves out the digits of an estimate that would only flicker.
function roughly(seconds) {
  const step = [[60, 1], [300, 10], [7200, 60], [Infinity, 600]].find(([below]) => seconds < below)[1];
  return duration(Math.max(1, Math.round(seconds / step)) * step);
}

function tiles(spill, live, replays, lag) {
  const labels = ['Pending', 'Time left', 'Throughput', 'Breaker', 'Dead letters', 'Lag at the broker'];
  if (live.stale) return labels.map((label) => tile(label, unknown, 'Not known'));
  const { status } = live.data;
  const { pending, forwarded, dead, held } = status.states;
  const reports = replays.map((r) => r.progress).filter(Boolean);
  // Each replay reports the rate of the whole spill, so their rates are not added.
  const consumers = consumersOf(replays);
  const measured = reports.filter((p) => !p.measuring);
  const speed = measured.length && !consumers?.error ? Math.max(...measured.map((p) => p.rate)) : null;
  const slowest = Math.max(0, ...reports.map((p) => p.latency_seconds));
  const idle = replays.length ? 'No report yet' : 'No replay is running';
  const open = openBreaker(replays);
  return [
    [count(pending), `of ${count(status.staged)} staged`],
    timeLeft(status, replays, speed),
    [rate(speed), reports.length && !measured.length ? 'Measuring' : consumers ? 'Committed by the consumers' : reports.length ? speed > 0 && slowest > 0 && `${duration(slowest)} a call` : idle],
    open ? [open.breaker, 'Only probes are sent', 'bad'] : reports.length ? ['closed', 'Calls are allowed'] : [unknown, idle],
    [dead ? h('a', { href: `#/${at(spill, 'dead-letters')}` }, count(dead)) : '0', held > 0 && `holding ${count(held)} more`, dead ? 'bad' : ''],
    lag.state === 'measured' ? [count(lag.report.lag), `${count(lag.report.lag + pending + forwarded + held + dead)} with staged work`] : [unknown, lagNotes[lag.state].replace(/\.$/, '')],
  ].map((rest, i) => tile(labels[i], ...rest));
}
