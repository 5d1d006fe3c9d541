import { card, h, notice, table, tile } from './dom.js';
import { clock, count, duration, plural, rate, sentence, unknown } from './format.js';

// consumersOf returns what the replay that forwards sees of its group, if one does.
export const consumersOf = (replays) => replays.map((r) => r.progress?.consumers).find((c) => c?.partitions > 0 || c?.error);

// consumersTrouble is the headline for consumers that hold the work up, if they do.
export function consumersTrouble(c) {
  if (c?.error) return ['bad', 'The catch-up group cannot be read', sentence(c.error)];
  if (c?.forwarded > 0 && !c.members) return ['bad', 'No catch-up consumer is running', `Group ${c.group} has no members, so what is forwarded is not delivered.`];
  if (!c?.stalled_count) return null;
  const [{ id, record }] = c.stalled;
  return ['bad', `${plural(c.stalled_count, 'partition')} not moving`, `Group ${c.group} stands at ${id}${record ? `, which is record ${record}` : ''}.`];
}

export function consumersCard({ states }, c) {
  if (!c && !states.forwarded) return null;
  const seen = c?.error ? null : c;
  const why = c ? 'The group cannot be read' : 'No replay is watching';
  const behind = seen?.behind_seconds != null && !seen.stalled_count ? `; about ${duration(seen.behind_seconds)} behind` : '';
  return card(['Catch-up consumers', c && h('small', ` group ${c.group}`)],
    h('div.tiles.three',
      tile('Forwarded', count(states.forwarded), 'Written, and not yet committed'),
      tile('Handled', rate(seen?.handled_rate), seen ? `Over the last 20s${behind}` : why),
      tile('Members', count(seen?.members), seen ? `For ${plural(seen.partitions, 'partition')}` : why, seen?.members === 0 ? 'bad' : '')),
    seen?.stalled_count > 0 && [
      seen.stalled_count > seen.stalled.length && notice('warn', `${plural(seen.stalled_count, 'partition')} do not move.`, 'These stopped first.'),
      table(['Not moving at', 'Record', 'Since (UTC)', '#Waiting'],
        seen.stalled.map((s) => [h('code', s.id), s.record ? h('code', s.record) : unknown, clock(s.since), count(s.waiting)])),
    ]);
}
