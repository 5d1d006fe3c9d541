package main

import (
	"fmt"
	"math"
	"slices"
)

// goal judges a row's result by one target.
type goal func(rowResult) verdict

// verdict has a figure of NaN if a contender that it needs has none.
type verdict struct {
	against, target, measured string
	figure                    float64
	met                       bool
}

func (v verdict) cells(r rowResult) string {
	switch {
	case math.IsNaN(v.figure) && slices.ContainsFunc(r.Entries, func(e *entry) bool { return e.Failed != "" }):
		return fmt.Sprintf("%s | %s | | no figure: a contender **failed**", v.against, v.target)
	case math.IsNaN(v.figure):
		return fmt.Sprintf("%s | %s | | not run", v.against, v.target)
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
func (r rowResult) limit() float64 {
	return 1 / (1/r.median(read, sample.rate) + 1/r.median(write, sample.rate))
}

func ofTheLimit(r rowResult) verdict {
	share := r.median(ours, sample.rate) / r.limit()
	return verdict{"The limit", "85%", fmt.Sprintf("%.1f%% of %s/s", 100*share, rounded(r.limit())), share, share >= 0.85}
}

// timesPeer sets Spillway's whole run against the peer's better rate.
func timesPeer(peer string, times float64) goal {
	return func(r rowResult) verdict {
		theirs := r.median(peer, sample.best)
		ratio := r.median(ours, sample.rate) / theirs
		v := verdict{peer, fmt.Sprintf("%gx", times), fmt.Sprintf("%.2fx", ratio), ratio, ratio >= times}
		if !v.met && times*theirs > r.limit() {
			v.target, v.met = v.target+" passes the limit, so 85% of that", ofTheLimit(r).met
		}
		return v
	}
}

func ofTheWorkers(workers float64) goal {
	return func(r rowResult) verdict {
		share := r.median(ours, func(s sample) float64 { return s.Steady * s.Latency / workers })
		latency := r.median(ours, func(s sample) float64 { return s.Latency })
		return verdict{"Workers / measured latency", "95%", fmt.Sprintf("%.1f%% when steady, at %.1f ms", 100*share, 1000*latency), share, share >= 0.95}
	}
}

func levelWith(name, other string, figure func(sample) float64) goal {
	return func(r rowResult) verdict {
		ratio := r.median(name, figure) / r.median(other, figure)
		return verdict{other, "at least level", fmt.Sprintf("%.3fx", ratio), ratio, ratio >= 1}
	}
}

// shareOf compares the rates of whole runs.
func shareOf(name, other string, percent float64) goal {
	return func(r rowResult) verdict {
		share := 100 * r.median(name, sample.rate) / r.median(other, sample.rate)
		return verdict{other, fmt.Sprintf("%g%%", percent), fmt.Sprintf("%.1f%%", share), share, share >= percent}
	}
}

// slowerBy compares the time for each record.
func slowerBy(name, other string, percent float64) goal {
	return func(r rowResult) verdict {
		more := 100 * (r.median(other, sample.rate)/r.median(name, sample.rate) - 1)
		return verdict{other + ": time per record", fmt.Sprintf("within %g%%", percent), fmt.Sprintf("%+.1f%%", more), more, more <= percent}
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
		return verdict{name + ": peak memory", fmt.Sprintf("under %g MB", most), fmt.Sprintf("%.0f MB", peak), peak, peak < most}
	}
}

func underSeconds(name string, most float64) goal {
	return func(r rowResult) verdict {
		seconds := r.median(name, sample.seconds)
		return verdict{name + ": time", fmt.Sprintf("under %g s", most), fmt.Sprintf("%.3f s", seconds), seconds, seconds < most}
	}
}

func timesAsLong(name, other string, most float64) goal {
	return func(r rowResult) verdict {
		times := r.median(name, sample.seconds) / r.median(other, sample.seconds)
		return verdict{name + ": time", fmt.Sprintf("within %gx", most), fmt.Sprintf("%.2fx", times), times, times <= most}
	}
}

func ofTheRate(name string, limit, percent float64) goal {
	return func(r rowResult) verdict {
		share := 100 * r.median(name, sample.rate) / limit
		return verdict{name + ": the target's limit", fmt.Sprintf("%g%%", percent), fmt.Sprintf("%.1f%%", share), share, share >= percent}
	}
}

func arrivalsOnTime(r rowResult) verdict {
	wait, late := r.median(ours, func(s sample) float64 { return s.Wait99 }), r.median(ours, func(s sample) float64 { return s.LateUntil })
	return verdict{"99% of the arrivals", "within 2 s", fmt.Sprintf("%.2f s; none is late after the first %.0f s", wait, math.Ceil(late)), wait, wait <= onTime.Seconds()}
}
