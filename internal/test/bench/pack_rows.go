package main

import (
	"context"
	"errors"
	"slices"
)

// mostRoom is how many times the topic's size a packed spill may take.
const mostRoom = 1.2

func (b *bench) packRows(whole data) []row {
	return []row{b.packDrainRow(whole), b.packS3Row(whole), b.packReplayRow(whole), b.packKeyRow(whole), b.packSizeRow(whole)}
}

func (b *bench) packDrainRow(whole data) row {
	r := row{name: "packs-drain", title: "Packed drain", warmUp: true}
	for _, to := range []struct {
		name        string
		at          func() place
		connections []int
	}{{"PostgreSQL", b.near, []int{1, 2, 3, 4}}, {"SQLite", b.inFile, []int{1}}} {
		packs, rows, writer := "Packs to "+to.name, "Rows to "+to.name, write+" the packs to "+to.name
		drain := b.withRoom(to.at, b.drain(to.at))
		r.contenders = slices.Concat(r.contenders,
			[]contender{{name: packs, data: whole, run: packed(drain)}, {name: rows, data: whole, run: drain}},
			variants(contender{name: writer, data: whole}, "connections", func(n int) runner { return packed(b.rewritingPacks(to.at, n)) }, to.connections...))
		r.targets = append(r.targets, timesAsFast(packs, rows, 3.5), timesAsFast(packs, connect, 10), ofItsLimit(packs, writer), roomWithin(packs, mostRoom))
	}
	r.contenders = slices.Concat(r.contenders, b.readers(whole),
		[]contender{{name: "Only compressing", data: whole, run: packed(b.staged(b.reading(b.near, job{Kind: "compress"})))}}, b.connectTasks(whole))
	return r
}

func (b *bench) packS3Row(whole data) row {
	const packs = "Packs to S3"
	r := row{
		name: "packs-s3", title: "Packed drain to S3", warmUp: true, setUp: b.startS3, tearDown: b.stopS3,
		contenders: []contender{{name: packs, data: whole, run: packed(b.withRoom(b.near, b.drainToS3))}},
		targets:    []goal{timesAsFast(packs, benthos, 3), roomWithin(packs, mostRoom)},
	}
	for _, a := range []archiving{{1000, "snappy", false}, {10_000, "snappy", false}, {50_000, "snappy", false}, {10_000, "lz4", false}, {10_000, "gzip", false}, {10_000, "snappy", true}} {
		d := whole
		if a.atOutput { // That is several times slower.
			d = b.prefix(whole, 400_000)
		}
		r.contenders = append(r.contenders, contender{name: benthos, setting: a.String(), peer: "benthos", data: d, run: b.benthosToS3(a)})
	}
	return r
}

func (b *bench) packReplayRow(whole data) row {
	const packs, rows, away = "Packs", "Rows", ", 20 ms away"
	near, far := b.replayToFunction(b.near, "function"), b.replayToFunction(b.far, "function")
	return row{
		name: "packs-replay", title: "Replay from packs to a Go function that does nothing",
		contenders: []contender{
			{name: packs, data: whole, run: packed(near)}, {name: rows, data: whole, run: near},
			{name: packs + away, data: whole, run: packed(far)}, {name: rows + away, data: whole, run: far},
		},
		targets: []goal{timesAsFast(packs, rows, 2), timesAsFast(packs+away, rows+away, 4)},
	}
}

func (b *bench) packKeyRow(whole data) row {
	d := whole
	d.Spread, d.Partitions = true, 1
	r := row{name: "packs-keys", title: "A hot key with a sixth of the records, and a dead letter that holds them"}
	steps := []contender{
		{name: "replay with the hot key", data: d, run: b.replayToFunction(b.near, "ordered")},
		{name: "replay that holds it", data: d, run: b.hold},
		{name: "redrive and replay of the held records", data: d, run: b.redrive},
	}
	for _, c := range steps { // A redrive follows its hold.
		r.contenders = append(r.contenders, contender{name: "Packs: " + c.name, data: d, run: packed(c.run)})
		r.targets = append(r.targets, noSlower("Packs: "+c.name, "Rows: "+c.name))
	}
	for _, c := range steps {
		r.contenders = append(r.contenders, contender{name: "Rows: " + c.name, data: d, run: c.run})
	}
	return r
}

func (b *bench) packSizeRow(whole data) row {
	const alone, shared, verify, replay, large = "One drain, not killed", "Three drains, one killed", "verify", "Replay to a function", ", large"
	many := b.orders(b.large)
	many.Orders, many.Copy = min(many.Orders, mostOrders), "-large"
	r := row{
		name: "packs-100m", title: "100M records in packs against 1.2M", warmUp: true, resized: b.large != mostOrders,
		contenders: []contender{{name: alone, data: whole, run: packed(b.drainAndCheckpoint)}},
		tearDown:   func(ctx context.Context) error { return errors.Join(b.dropTopic(ctx, many), b.empty(ctx)) },
	}
	// Each step finds the store as the one before has left it.
	steps := []contender{
		{name: shared, run: b.drainWithKill},
		{name: "status", run: b.staged(b.status)},
		{name: verify, run: b.staged(b.verify)},
		{name: replay, run: b.replayToFunction(b.near, "ordered")},
	}
	for _, c := range steps {
		r.contenders = append(r.contenders, contender{name: c.name, data: whole, run: packed(c.run)})
	}
	for _, c := range steps {
		r.contenders = append(r.contenders, contender{name: c.name + large, data: many, once: true, run: packed(c.run)})
	}
	// Three starts and a takeover weigh more in a small drain, so the large one is set against an undisturbed one too.
	r.targets = []goal{slowerBy(shared+large, alone, 15)}
	for _, name := range []string{shared, verify, replay} {
		r.targets = append(r.targets, slowerBy(name+large, name, 15), underMegabytes(name+large, 256))
	}
	r.targets = append(r.targets, underSeconds("status"+large, 1), underMegabytes("status"+large, 256))
	return r
}
