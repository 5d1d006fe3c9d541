import { h, patch, svg } from './dom.js';
import { clock, moment, unknown } from './format.js';

const height = 168;
const margin = { top: 10, right: 12, bottom: 22, left: 52 };
const timeSteps = [5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400, 604800, 2592000].map((s) => s * 1000);

function valueStep(most, least) {
  const rough = Math.max(most / 4, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((m) => m * power >= rough);
}

// runs splits a series where nothing was measured, so that no line is drawn through a gap.
function runs(points, value) {
  const all = [[]];
  for (const p of points) {
    if (p.after_gap || value(p) == null) all.push([]);
    if (value(p) != null) all.at(-1).push(p);
  }
  return all.filter((run) => run.length);
}

// chart returns a card, and the function that draws points in it. Each of series has a name, a
// class and a value(point). tick and exact write a value; least is the smallest step of the axis.
export function chart({ title, unit, series, tick, exact, least }) {
  const readout = h('div.readout');
  const plot = h('div.plot', { tabindex: 0, role: 'group', 'aria-label': `${title}, in ${unit}. The arrow keys read its values.` });
  let shown = { points: [] };
  let picked, x;

  function draw(next = shown) {
    const { from, to, empty } = (shown = next);
    const points = shown.points.filter((p) => p.t >= from && series.some((s) => s.value(p) != null));
    const point = picked && points.length && points.reduce((a, b) => (Math.abs(b.t - picked) < Math.abs(a.t - picked) ? b : a));
    shown.visible = points;
    const drawn = series.filter((s, i) => i === 0 || points.some((p) => s.value(p) > 0));
    patch(readout, point && h('span', clock(point.t)),
      (point || series.length > 1) && drawn.map((s) => h('span', h(`i.swatch.${s.class}`),
        series.length > 1 && `${s.name} `, point && h('b', s.value(point) == null ? unknown : exact(s.value(point))))));
    if (!points.length) return patch(plot, h('p.empty', empty));

    const width = plot.clientWidth;
    const most = Math.max(...series.flatMap((s) => points.map((p) => s.value(p) ?? 0)));
    const step = valueStep(most, least);
    const steps = Math.max(1, Math.ceil(most / step));
    const floor = height - margin.bottom;
    x = (t) => margin.left + ((Math.min(t, to) - from) / (to - from)) * (width - margin.left - margin.right);
    const y = (v) => floor - (v / (steps * step)) * (floor - margin.top);
    const apart = timeSteps.find((s) => (to - from) / s <= width / 95) ?? to - from;
    const times = [];
    for (let t = Math.ceil(from / apart) * apart; t <= to; t += apart) if (x(t) < width - 26) times.push(t);
    const label = (t) => (to - from > 86400e3 ? moment(t).slice(5, 16) : clock(t).slice(0, apart < 60e3 ? 8 : 5));

    patch(plot, svg('svg', { width, height, 'aria-hidden': 'true' },
      Array.from({ length: steps + 1 }, (_, i) => svg('g', {},
        svg('line', { class: 'grid', x1: margin.left, x2: width - margin.right, y1: y(i * step), y2: y(i * step) }),
        svg('text', { x: margin.left - 7, y: y(i * step) + 4, 'text-anchor': 'end' }, i ? tick(i * step) : '0'))),
      times.map((t) => svg('g', {},
        svg('line', { class: 'grid', x1: x(t), x2: x(t), y1: floor, y2: floor + 4 }),
        svg('text', { x: x(t), y: height - 4, 'text-anchor': 'middle' }, label(t)))),
      svg('path', { class: 'area dead', d: shown.points.map((p, i, all) => (p.breaker_open && p.t >= from && all[i + 1] && !all[i + 1].after_gap
        ? `M${x(p.t)},${margin.top}H${x(all[i + 1].t)}V${floor}H${x(p.t)}Z` : '')).join('') }),
      drawn.map((s, i) => runs(shown.points.filter((p) => p.t >= from), s.value).map((run) => {
        const line = run.map((p) => `${x(p.t).toFixed(1)},${y(s.value(p)).toFixed(1)}`).join('L');
        return [
          i === 0 && svg('path', { class: `area ${s.class}`, d: `M${x(run[0].t)},${floor}L${line}V${floor}` }),
          svg('path', { class: `line ${s.class}${run.length === 1 ? ' dot' : ''}`, d: `M${line}h0.1` }),
        ];
      })),
      point && svg('line', { class: 'cursor', x1: x(point.t), x2: x(point.t), y1: margin.top, y2: floor })));
  }

  const pick = (t) => {
    picked = t;
    draw();
  };
  plot.onpointermove = (event) => {
    if (!shown.visible?.length) return;
    const share = (event.clientX - plot.getBoundingClientRect().left - x(shown.from)) / (x(shown.to) - x(shown.from));
    pick(shown.from + share * (shown.to - shown.from));
  };
  plot.onpointerleave = plot.onblur = () => pick(null);
  plot.onkeydown = ({ key }) => {
    const points = shown.visible ?? [];
    if (key === 'ArrowLeft') pick(points.findLast((p) => p.t < (picked ?? Infinity))?.t ?? picked);
    if (key === 'ArrowRight') pick(points.find((p) => p.t > (picked ?? 0))?.t ?? picked);
  };
  return { card: h('section.card.chart', h('div.spread', h('h2', title, h('small', ` ${unit}`)), readout), plot), draw };
}
