package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
)

// goal judges a row's result by one target.
type goal func(rowResult) verdict

// verdict has a figure of NaN if a contender that it needs has none.
type verdict struct {
	against, target, measured string
	figure                    float64
	met                       bool
	// replacement, if set, is the verdict that counts, since the target is beyond the limit.
	replacement *verdict
}

func judged(against, target, measured string, figure float64, met bool) verdict {
	return verdict{against: against, target: target, measured: measured, figure: figure, met: met}
}

func (v verdict) cells(r rowResult) string {
	switch {
	case math.IsNaN(v.figure) && slices.ContainsFunc(r.Entries, func(e *entry) bool { return e.Failed != "" }):
		return fmt.Sprintf("%s | %s | | no figure: a contender **failed**", v.against, v.target)
	case math.IsNaN(v.figure):
		return fmt.Sprintf("%s | %s | | not run", v.against, v.target)
	case v.replacement != nil:
		return fmt.Sprintf("%s | %s | %s | **replaced** by %s of the limit, which %s would pass; that goal is %s, at %s", v.against, v.target, v.measured,
			v.replacement.target, v.target, lo.Ternary(v.replacement.met, "reached", "**missed**"), v.replacement.measured)
	case v.met:
		return fmt.Sprintf("%s | %s | %s | met", v.against, v.target, v.measured)
	}
	return fmt.Sprintf("%s | %s | %s | **missed**", v.against, v.target, v.measured)
}

// samples returns the runs of a contender at its best setting.
func (r rowResult) samples(name string) []sample {
	for _, e := range r.Entries {
		if e.Name == name && !e.Outrun && len(e.Samples) > 0 {
			return e.Samples
		}
	}
	return nil
}

func (r rowResult) median(name string, figure func(sample) float64) float64 {
	if samples := r.samples(name); samples != nil {
		return spreadOf(samples, figure).median
	}
	return math.NaN()
}

// limit is the rate of reading and writing on cores that the two must share.
func (r rowResult) limit(writer string) float64 {
	return 1 / (1/r.median(read, sample.rate) + 1/r.median(writer, sample.rate))
}

func (r rowResult) againstLimit(against, name, writer string) verdict {
	share := r.median(name, sample.rate) / r.limit(writer)
	return judged(against, "85%", fmt.Sprintf("%.1f%% of %s/s", 100*share, rounded(r.limit(writer))), share, share >= 0.85)
}

func ofTheLimit(r rowResult) verdict { return r.againstLimit("The limit", ours, write) }

// ofItsLimit is ofTheLimit for a row that has several kinds of W.
func ofItsLimit(name, writer string) goal {
	return func(r rowResult) verdict { return r.againstLimit(name+": the limit", name, writer) }
}

// timesAsFast sets a whole run against the other's better rate. It is never replaced.
func timesAsFast(name, other string, times float64) goal {
	return func(r rowResult) verdict {
		ratio := r.median(name, sample.rate) / r.median(other, sample.best)
		return judged(name+" against "+other, fmt.Sprintf("%gx", times), fmt.Sprintf("%.2fx", ratio), ratio, ratio >= times)
	}
}

// timesPeer is timesAsFast with a target that the limit's replaces, if it is missed and beyond the limit.
func timesPeer(peer string, times float64) goal {
	return func(r rowResult) verdict {
		v := timesAsFast(ours, peer, times)(r)
		v.against = peer
		if !v.met && times*r.median(peer, sample.best) > r.limit(write) {
			v.replacement = new(ofTheLimit(r))
		}
		return v
	}
}

// roomWithin sets the store's size against the topic's.
func roomWithin(name string, most float64) goal {
	return func(r rowResult) verdict {
		room, topic := r.median(name, sample.roomMegabytes), r.median(name, sample.topicMegabytes)
		return judged(name+": room against the topic's", fmt.Sprintf("at most %gx", most),
			fmt.Sprintf("%.2fx: %.0f MB against %.0f MB", room/topic, room, topic), room/topic, room/topic <= most)
	}
}

func noSlower(name, other string) goal {
	return func(r rowResult) verdict {
		seconds, theirs := r.median(name, sample.seconds), r.median(other, sample.seconds)
		return judged(name+" against rows", "no slower", fmt.Sprintf("%.2f s against %.2f s", seconds, theirs), seconds/theirs, seconds <= theirs)
	}
}

func ofTheWorkers(workers float64) goal {
	return func(r rowResult) verdict {
		share := r.median(ours, func(s sample) float64 { return s.Steady * s.Latency / workers })
		latency := r.median(ours, func(s sample) float64 { return s.Latency })
		return judged("Workers / measured latency", "95%", fmt.Sprintf("%.1f%% when steady, at %.1f ms", 100*share, 1000*latency), share, share >= 0.95)
	}
}

func levelWith(name, other string, figure func(sample) float64) goal {
	return func(r rowResult) verdict {
		ratio := r.median(name, figure) / r.median(other, figure)
		return judged(other, "at least level", fmt.Sprintf("%.3fx", ratio), ratio, ratio >= 1)
	}
}

// shareOf compares the rates of whole runs.
func shareOf(name, other string, percent float64) goal {
	return func(r rowResult) verdict {
		share := 100 * r.median(name, sample.rate) / r.median(other, sample.rate)
		return judged(other, fmt.Sprintf("%g%%", percent), fmt.Sprintf("%.1f%%", share), share, share >= percent)
	}
}

// slowerBy compares the time for each record.
func slowerBy(name, other string, percent float64) goal {
	return func(r rowResult) verdict {
		more := 100 * (r.median(other, sample.rate)/r.median(name, sample.rate) - 1)
		return judged(other+": time per record", fmt.Sprintf("within %g%%", percent), fmt.Sprintf("%+.1f%%", more), more, more <= percent)
	}
}

func megabytes(s sample) float64 { return float64(s.Peak) / 1e6 }

// underMegabytes judges the worst run.
func underMegabytes(name string, most float64) goal {
	return func(r rowResult) verdict {
		peak := math.NaN()
		if samples := r.samples(name); samples != nil {
			peak = spreadOf(samples, megabytes).high
		}
		return judged(name+": peak memory", fmt.Sprintf("under %g MB", most), fmt.Sprintf("%.0f MB", peak), peak, peak < most)
	}
}

func underSeconds(name string, most float64) goal {
	return func(r rowResult) verdict {
		seconds := r.median(name, sample.seconds)
		return judged(name+": time", fmt.Sprintf("under %g s", most), fmt.Sprintf("%.3f s", seconds), seconds, seconds < most)
	}
}

func timesAsLong(name, other string, most float64) goal {
	return func(r rowResult) verdict {
		times := r.median(name, sample.seconds) / r.median(other, sample.seconds)
		return judged(name+": time", fmt.Sprintf("within %gx", most), fmt.Sprintf("%.2fx", times), times, times <= most)
	}
}

func ofTheRate(name string, limit, percent float64) goal {
	return func(r rowResult) verdict {
		share := 100 * r.median(name, sample.rate) / limit
		return judged(name+": the target's limit", fmt.Sprintf("%g%%", percent), fmt.Sprintf("%.1f%%", share), share, share >= percent)
	}
}

func arrivalsOnTime(r rowResult) verdict {
	wait, late := r.median(ours, func(s sample) float64 { return s.Wait99 }), r.median(ours, func(s sample) float64 { return s.LateUntil })
	return judged("99% of the arrivals", "within 2 s", fmt.Sprintf("%.2f s; none is late after the first %.0f s", wait, math.Ceil(late)), wait, wait <= onTime.Seconds())
}
