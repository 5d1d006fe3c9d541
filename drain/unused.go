package drain

import (
	"fmt"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// tellOfUnusedPositions says where From and Until, resolved to these offsets, do not have the effect that they ask for.
func (r *logRun) tellOfUnusedPositions(group source.Group, from, until map[spillway.Partition]int64) {
	var committed, resumed, passed, short []string
	for _, s := range r.spans {
		p := s.part.Partition
		offset, hasOffset := group.Offsets[p]
		if asked, ok := from[p]; ok && hasOffset && s.floor <= offset {
			committed = append(committed, fmt.Sprintf("%s at %d", p, offset))
		} else if ok && !hasOffset && s.origin < asked && r.opts.From.kind != atEarliest {
			resumed = append(resumed, fmt.Sprintf("%s at %d", p, s.origin))
		}
		if end, ok := until[p]; ok && end < s.want.From && end < s.part.End {
			passed = append(passed, p.String())
		} else if ok && r.opts.Until.kind == atOffset && r.opts.Until.value > s.part.End {
			short = append(short, fmt.Sprintf("%s at %d", p, s.part.End))
		}
	}
	if len(committed) > 0 {
		r.notify("--from has no effect where group %s has an offset at or past it: the drain starts where the group stands (%s). "+
			"For records that the group has already consumed, make a plain copy, with --topic and --from and without --group.", text.Safe(r.opts.Group), listOf(committed))
	}
	if len(resumed) > 0 {
		r.notify("--from has no effect where this spill began earlier: the drain goes on from there (%s), so as to leave no gap.", listOf(resumed))
	}
	if len(passed) > 0 {
		r.notify("--until lies before where the drain starts in %s, so nothing is staged there.", listOf(passed))
	}
	if len(short) > 0 {
		r.notify("--until lies past the end, and the drain does not wait for more: it stops where the log ends now (%s).", listOf(short))
	}
}

// tellOfUnusedOptions names the options of a claim in a run that makes none.
func (r *logRun) tellOfUnusedOptions() {
	o := &r.opts
	plain, why := o.Group == "", "--copy-only never claims"
	if plain {
		why = "a plain copy has no group to claim from, and its records are pending at once"
	}
	for _, option := range []struct {
		flag   string
		unused bool
	}{
		{"--wait", plain && o.Wait > 0},
		{"--copy-only", plain && o.CopyOnly},
		{"--if-expired", (plain || o.CopyOnly) && o.IfExpired != ""},
		{"--if-truncated", plain && o.IfTruncated != ""},
	} {
		if option.unused {
			r.notify("%s has no effect: %s.", option.flag, why)
		}
	}
}
