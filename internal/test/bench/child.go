package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime/pprof"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/staging"
	"github.com/spillway/spillway/staging/postgres"
	"github.com/spillway/spillway/staging/s3"
	"github.com/spillway/spillway/staging/sqlite"
)

// jobVariable makes this program a child that does one job, so that its CPU time and memory are the job's own.
const jobVariable = "BENCH_JOB"

type job struct {
	Kind                        string
	Task                        task
	Broker, Store, URL          string
	Connections, PacksPerCommit int
	MinBytes, MaxBytes          int
	MaxWait                     time.Duration
}

// jobs call begin once they are set up: what comes before is not measured.
var jobs = map[string]func(ctx context.Context, j job, begin func()) error{
	"poll": pollTopic, "fetch": fetchTopic, "select": readStore, "write": writeStore, "post": postOrders,
	"compress": compressRecords, "rewrite": rewritePacks,
	"function": replayToNothing, "ordered": replayInOrder, "hold": holdHotKey, "redrive": redriveHotKey,
}

func (b *bench) child(ctx context.Context, j job) (sample, error) {
	encoded, err := json.Marshal(j)
	if err != nil {
		return sample{}, err
	}
	self, err := os.Executable()
	if err != nil {
		return sample{}, err
	}
	p, err := b.start(ctx, []string{jobVariable + "=" + string(encoded)}, self)
	if err != nil {
		return sample{}, err
	}
	s, err := p.wait()
	if err != nil {
		return s, err
	}
	out, err := os.ReadFile(p.log)
	if err == nil {
		_, err = fmt.Sscan(string(out), &s.Seconds, &s.CPU)
	}
	s.Records = j.Task.Want.Records
	return s, err
}

func runJob(ctx context.Context, encoded string) error {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil || jobs[j.Kind] == nil {
		return fmt.Errorf("%s holds no job: unset it", jobVariable)
	}
	if j.Task.Profile != "" {
		file, err := os.Create(j.Task.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	var began time.Time
	var cpu float64
	if err := jobs[j.Kind](ctx, j, func() { began, cpu = time.Now(), cpuSeconds(os.Getpid()) }); err != nil {
		return err
	}
	fmt.Println(time.Since(began).Seconds(), cpuSeconds(os.Getpid())-cpu)
	return nil
}

func openStore(ctx context.Context, address string) (*staging.Store, error) {
	st, err := lo.Ternary(isPostgres(address), postgres.Open, sqlite.Open)(ctx, address)
	if err == nil {
		s3.Enable(st)
	}
	return st, err
}

// reading returns a runner for a job that reads, and checks what it has read.
func (b *bench) reading(at func() place, j job) runner {
	return func(ctx context.Context, t task) (sample, error) {
		j.Task, j.Broker, j.Store = t, at().broker, at().store
		return b.child(ctx, j)
	}
}

func (b *bench) writing(at func() place, connections int) runner {
	return func(ctx context.Context, t task) (sample, error) {
		if err := b.empty(ctx); err != nil {
			return sample{}, err
		}
		s, err := b.child(ctx, job{Kind: "write", Task: t, Store: at().store, Connections: connections})
		if err != nil {
			return s, err
		}
		return s, checkTable(ctx, at().store, "spillway_staged", t)
	}
}
