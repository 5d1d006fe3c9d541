package main

import (
	"fmt"
	"slices"
	"time"
)

// The names by which targets find their contenders.
const (
	ours     = "Spillway"
	read     = "R, only reading"
	write    = "W, only writing"
	drained  = "Spillway drain"
	function = "Spillway replay to a function"
	toGroup  = "Spillway replay --to-group"
	toTopic  = "Spillway replay, with the same consumer reading"
	connect  = "peer: Kafka Connect, Debezium JDBC sink " + debeziumVersion
	benthos  = "peer: Benthos " + benthosVersion
	playbook = "peer: the playbook's consumer"
	parallel = "peer: Parallel Consumer " + parallelVersion
)

func (b *bench) rows() []row {
	whole := b.orders(1_200_000)
	return slices.Concat(b.drainRows(whole), b.replayRows(whole), b.troubleRows(), b.priorityRows(whole), b.shapeRows(whole), b.packRows(whole), []row{
		b.fetchRow("fetch-near", "Fetch settings, only reading", b.near, whole),
		b.fetchRow("fetch-far", "Fetch settings, only reading, 20 ms away", b.far, whole),
	})
}

// variants returns a contender for each number.
func variants(c contender, unit string, run func(int) runner, numbers ...int) (all []contender) {
	for _, n := range numbers {
		c.setting, c.run = fmt.Sprint(unit, ": ", n), run(n)
		all = append(all, c)
	}
	return all
}

func (b *bench) readers(d data) []contender {
	return []contender{
		{name: read, setting: "franz-go's consumer", data: d, run: b.reading(b.near, job{Kind: "poll"})},
		{name: read, setting: "Spillway's source", data: d, run: b.reading(b.near, job{Kind: "fetch"})},
	}
}

func (b *bench) drainingPeer(label, name, unit string, d data, numbers ...int) []contender {
	return variants(contender{name: label, peer: name, data: d}, unit, func(n int) runner { return b.peerDrain(name, n) }, numbers...)
}

func (b *bench) connectTasks(whole data) []contender {
	return b.drainingPeer(connect, "connect", "tasks", b.prefix(whole, 400_000), 2, 4)
}

func (b *bench) drainRows(whole data) []row {
	reading := b.readers(whole)
	return []row{{
		name: "drain-postgres", title: "Drain to PostgreSQL", warmUp: true,
		contenders: slices.Concat(
			[]contender{{name: ours, data: whole, run: b.drain(b.near)}}, reading,
			variants(contender{name: write, data: whole}, "connections", func(n int) runner { return b.writing(b.near, n) }, 1, 2, 3, 4, 8),
			b.connectTasks(whole),
			b.drainingPeer(benthos, "benthos", "batch", b.prefix(whole, 400_000), 250, 500, 1000, 5000),
			b.drainingPeer(playbook, "Playbook", "threads", b.prefix(whole, 80_000), 20, 50),
		),
		targets: []goal{ofTheLimit, timesPeer(connect, 5), timesPeer(benthos, 3), timesPeer(playbook, 20)},
	}, {
		name: "drain-sqlite", title: "Drain to SQLite",
		contenders: slices.Concat([]contender{{name: ours, data: whole, run: b.drain(b.inFile)}}, reading,
			[]contender{{name: write, data: whole, run: b.writing(b.inFile, 1)}}),
		targets: []goal{ofTheLimit},
	}}
}

func (b *bench) replayRows(whole data) []row {
	const latency, workers = 200 * time.Millisecond, 1000
	slow, quick, hot := b.prefix(whole, 80_000), b.prefix(whole, 200_000), b.prefix(whole, 200_000)
	hot.Hot = true
	others := hot
	others.Others = true
	beside := b.replayOverHTTP(20*time.Millisecond, "--workers", "250")
	return []row{{
		name: "replay-latency", title: "Replay over HTTP, 200 ms latency, 1,000 workers, key order",
		contenders: []contender{
			{name: ours, data: slow, run: b.replayOverHTTP(latency, "--workers", fmt.Sprint(workers))},
			{name: parallel, peer: "Parallel", data: slow, run: b.parallelConsumer(latency, workers)},
		},
		targets: []goal{ofTheWorkers(workers), levelWith(ours, parallel, sample.best)},
	}, {
		name: "replay-http", title: "Replay over HTTP, no latency",
		contenders: append([]contender{
			{name: read, data: quick, run: b.staged(b.reading(b.near, job{Kind: "select"}))},
			{name: ours, data: quick, run: b.replayOverHTTP(0)},
		}, variants(contender{name: write, data: quick}, "connections", b.posting, 16, 64, 256)...),
		targets: []goal{ofTheLimit},
	}, {
		name: "replay-function", title: "Replay to a Go function that does nothing",
		contenders: b.bothWays(b.near, whole),
		targets:    []goal{levelWith(function, drained, sample.rate)},
	}, {
		name: "replay-group", title: "Replay to a Kafka consumer group that does nothing", warmUp: true,
		contenders: []contender{
			{name: toGroup, data: whole, run: b.replayToKafka(heeded)},
			{name: toTopic, data: whole, run: b.replayToKafka(unheeded)},
			{name: "Spillway replay, with no consumer", data: whole, run: b.replayToKafka(nobody)},
		},
		targets: []goal{shareOf(toGroup, toTopic, 70), underMegabytes(toGroup, 256)},
	}, {
		name: "hot-key", title: "Replay with a hot key, until the other keys are done (20 ms latency, 250 workers)",
		contenders: []contender{{name: "With the hot key", data: hot, run: beside}, {name: "The others alone", data: others, run: beside}},
		targets:    []goal{slowerBy("With the hot key", "The others alone", 10)},
	}}
}

func (b *bench) bothWays(at func() place, d data) []contender {
	return []contender{{name: drained, data: d, run: b.drain(at)}, {name: function, data: d, run: b.replayToFunction(at, "function")}}
}

func (b *bench) shapeRows(whole data) []row {
	const small, large = "Drain and checkpoint", "Drain and checkpoint, ten times the records"
	many, big, wide := b.orders(12_000_000), b.orders(100_000), whole
	big.Size, wide.Partitions = 10_000, 200
	return []row{{
		name: "size", title: "12M records against 1.2M",
		contenders: []contender{
			{name: small, data: whole, run: b.drainAndCheckpoint},
			{name: large, data: many, run: b.drainAndCheckpoint},
			{name: "status", data: many, run: b.staged(b.status)},
		},
		targets: []goal{slowerBy(large, small, 15), underMegabytes(small, 256), underMegabytes(large, 256), underSeconds("status", 1)},
	},
		{name: "large-records", title: "Records of 10 KB", contenders: b.bothWays(b.near, big)},
		{name: "partitions", title: "200 partitions", contenders: b.bothWays(b.near, wide)},
		{name: "distant", title: "Broker and database 20 ms away", contenders: append(b.bothWays(b.far, whole),
			contender{name: drained + " --fetch-max-bytes 16MB", data: whole, run: b.drain(b.far, "--fetch-max-bytes", "16MB")})},
	}
}

func (b *bench) fetchRow(name, title string, at func() place, d data) row {
	r := row{name: name, title: title}
	add := func(name string, j job) {
		j.Kind = "fetch"
		r.contenders = append(r.contenders, contender{name: name, data: d, run: b.reading(at, j)})
	}
	add("The defaults", job{})
	for _, kilobytes := range []int{256, 1024, 4096, 16384} {
		add(fmt.Sprintf("--fetch-max-bytes %d KiB", kilobytes), job{MaxBytes: kilobytes << 10})
	}
	add("--fetch-min-bytes 1 MiB", job{MinBytes: 1 << 20})
	add("--fetch-min-bytes 1 MiB, --fetch-max-wait 50ms", job{MinBytes: 1 << 20, MaxWait: 50 * time.Millisecond})
	return r
}
