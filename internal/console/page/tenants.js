import { card, h, table } from './dom.js';
import { count, plural, sentence } from './format.js';

const nameOf = (t) => (t.shared ? '(several)' : t.name || '(none)');

// tenantsOf joins what the replays report of their partitions' tenants. Each names only its first few.
export function tenantsOf(replays) {
  const reports = replays.map((r) => r.progress).filter((p) => p?.tenants);
  if (!reports.length) return null;
  const named = [...Map.groupBy(reports.flatMap((p) => p.tenants.named), nameOf)].map(([name, parts]) => ({
    name, down: parts.some((t) => t.down), note: parts.find((t) => t.note)?.note, pending: parts.reduce((n, t) => n + t.pending, 0),
  })).sort((a, b) => b.down - a.down || b.pending - a.pending);
  const most = (field) => Math.max(...reports.map((p) => p.tenants[field]));
  return {
    named, behind: Math.max(most('behind'), named.length), down: Math.max(most('down'), named.filter((t) => t.down).length),
    exact: reports.length === 1 && reports[0].look_ahead === 'done',
  };
}

// tenantsTrouble is the headline for tenants that are down, if any is.
export function tenantsTrouble(t) {
  if (!t?.down) return null;
  const [{ name, note }] = t.named;
  return ['bad', t.down > 1 ? `${plural(t.down, 'tenant')} are down` : 'A tenant is down', sentence(`Tenant ${name}: ${note}`)];
}

export function tenantsCard(t) {
  if (!t?.behind) return null;
  const least = t.exact ? '' : 'at least ';
  return card(['Tenants', h('small', ` ${least}${count(t.behind)} behind, ${count(t.down)} down`)],
    table(['Tenant', 'State', t.exact ? '#Pending' : '#Pending, at least', 'Why'],
      t.named.map((one) => [h('code', one.name), one.down ? h('strong', 'down') : 'behind', count(one.pending), one.note ?? ''])));
}
