package main

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	healthy, auto, fixed = "All keys healthy", "Spillway, with its defaults", "The best fixed --workers"
	alone                = "The other tenants alone"
	quickly              = 10 * time.Millisecond
)

func (b *bench) troubleRows() []row {
	d, many := b.orders(120_000), b.orders(600_000)
	d.Keys, many.Keys = d.Orders/2, many.Orders/2
	outage := func(name, title string, d data, troubles map[string]trouble) row {
		r := row{name: name, title: title, warmUp: true, contenders: []contender{{name: healthy, data: d, run: b.untilArrived(trouble{latency: quickly}, everyRecord)}}}
		for _, name := range slices.Sorted(maps.Keys(troubles)) {
			tr := troubles[name]
			tr.latency = quickly
			r.contenders = append(r.contenders, contender{name: name, data: d, run: b.untilArrived(tr, everyRecord)})
			r.targets = append(r.targets, timesAsLong(name, healthy, 1.5))
		}
		return r
	}
	against := func(name, title string, percent float64, ours runner, theirs func(flags ...string) runner, workers ...int) row {
		return row{name: name, title: title, targets: []goal{shareOf(auto, fixed, percent)}, contenders: append([]contender{{name: auto, data: d, run: ours}},
			variants(contender{name: fixed, data: d}, "workers", func(n int) runner { return theirs("--workers", fmt.Sprint(n)) }, workers...)...)}
	}
	slow := func(name, title string, tr trouble, workers ...int) row {
		return against(name, title, 85, b.between(45*time.Second, time.Minute, tr), func(flags ...string) runner {
			return b.between(4*time.Second, 13*time.Second, tr, flags...)
		}, workers...)
	}
	random := func(flags ...string) runner {
		return b.between(0, time.Minute, trouble{latency: quickly, failing: 0.05}, flags...)
	}
	limited := func(burst int) contender {
		return contender{name: fmt.Sprint("Bursts of ", burst), data: d, run: b.between(0, time.Minute, trouble{latency: quickly, limit: 1000, burst: burst})}
	}
	return []row{
		outage("trouble-outage", "A partial outage, until the healthy keys are done (10 ms latency, 60,000 keys)", d, map[string]trouble{
			"40% of the keys answer 503":   {broken: percentOfKeys(40)},
			"2 of 8 partitions answer 503": {broken: firstPartitions(2)},
			"1% of the keys hang":          {broken: percentOfKeys(1), hangs: true},
			"3% of the keys hang":          {broken: percentOfKeys(3), hangs: true},
		}),
		outage("trouble-many-keys", "The same with 300,000 keys", many, map[string]trouble{"40% of the keys answer 503": {broken: percentOfKeys(40)}}),
		slow("trouble-slow", "Every call takes 1.5 s, from the 45th second to the 60th", trouble{latency: 1500 * time.Millisecond}, 512, 1024),
		slow("trouble-slow-queue", "The same, where calls past 300 queue", trouble{latency: 1500 * time.Millisecond, capacity: 300}, 300, 600),
		against("trouble-random", "5% of the calls answer 500 at random", 80, random(), random, 64, 256, 1024),
		{
			name: "trouble-429", title: "429 above 1,000 a second, with Retry-After: 1, for a minute",
			contenders: []contender{limited(100), limited(1000)},
			targets:    []goal{ofTheRate("Bursts of 100", 1000, 80), ofTheRate("Bursts of 1000", 1000, 80)},
		},
	}
}

func (b *bench) priorityRows(whole data) []row {
	const urgent, distinct = "100,000 keys", "Nearly each record with a key of its own"
	apart, flood := whole, b.orders(120_000)
	apart.Keys, flood.Keys, flood.Flood = 10*whole.Orders, flood.Orders/2, true
	others := flood
	others.Others = true
	first := whole.Orders - whole.Orders/1200
	toTheEnd := b.untilArrived(trouble{latency: quickly}, func(_ data, _, number int) bool { return number >= first },
		"--rate", "2000", "--first", fmt.Sprintf(`value.orderId >= "ORD-%08d"`, first))
	beside := func(tr trouble) runner {
		tr.latency, tr.capacity = quickly, 32
		return b.untilArrived(tr, func(d data, key, _ int) bool { return !d.floods(key) },
			"--tenant", fmt.Sprintf(`int(key[9:]) < %d ? 0 : 1 + int(key[9:]) %% 49`, flood.Keys*4/5))
	}
	const floods, hangs = "One tenant floods", "That tenant also hangs"
	return []row{{
		name: "priority-first", title: "--first: the last 1,000 records, at --rate 2000",
		contenders: []contender{{name: urgent, data: whole, run: toTheEnd}, {name: distinct, data: apart, run: toTheEnd}},
		targets:    []goal{underSeconds(urgent, 15), underMegabytes(urgent, 256), underSeconds(distinct, 15), underMegabytes(distinct, 256)},
	}, {
		name: "priority-fresh", title: "--fresh-first: 100 arrivals a second behind the backlog, at --rate 2000",
		contenders: []contender{{name: ours, data: whole, run: b.relayWithArrivals("--rate", "2000", "--fresh-first")}},
		targets:    []goal{arrivalsOnTime, underMegabytes(ours, 256)},
	}, {
		name: "priority-tenants", title: "--tenant: until 49 tenants are done, behind one with 80% of the backlog", warmUp: true,
		contenders: []contender{
			{name: alone, data: others, run: beside(trouble{})},
			{name: floods, data: flood, run: beside(trouble{})},
			{name: hangs, data: flood, run: beside(trouble{broken: data.floods, hangs: true})},
		},
		targets: []goal{timesAsLong(floods, alone, 1.2), timesAsLong(hangs, alone, 1.2)},
	}}
}
