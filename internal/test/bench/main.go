// Bench measures Spillway beside its peers, on a real Kafka and PostgreSQL, and
// prints the results as Markdown. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"
	"time"

	"github.com/spillway/spillway/internal/test/testserver"
)

// bench is one invocation: its flags, and what its rows share.
type bench struct {
	dir, profiles, page          string
	only, without                *regexp.Regexp
	runs, large                  int
	scale                        float64
	full, serve, prepare, report bool

	servers
	binary string
	// pending names what was last drained into the store.
	pending string
	peers   map[string]peer
	// packsPerCommit is 0 until it has been counted.
	packsPerCommit int
	// s3 runs only during the row that needs it.
	s3 *testserver.S3Server
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if encoded := os.Getenv(jobVariable); encoded != "" {
		err = runJob(ctx, encoded)
	} else {
		err = parseFlags().run(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() *bench {
	b := &bench{only: regexp.MustCompile(""), without: regexp.MustCompile("^$"), peers: map[string]peer{}}
	pattern := func(into **regexp.Regexp) func(string) error {
		return func(s string) (err error) { *into, err = regexp.Compile(s); return err }
	}
	flag.Func("only", "run the rows whose names match `REGEXP`", pattern(&b.only))
	flag.Func("without", "leave out the contenders whose names match `REGEXP`, such as peer", pattern(&b.without))
	flag.IntVar(&b.runs, "runs", 3, "how often each contender runs")
	flag.Float64Var(&b.scale, "scale", 1, "multiply the numbers of records and keys by this")
	flag.IntVar(&b.large, "large", mostOrders, "the `number` of records in the large runs of packs-100m")
	flag.BoolVar(&b.full, "full", false, "give every contender the whole data, and none a prefix")
	flag.StringVar(&b.profiles, "profile", "", "write CPU profiles of Spillway's runs to `DIR`")
	flag.StringVar(&b.dir, "dir", filepath.Join("bin", "bench"), "the `DIR` for results.json, programs, logs and SQLite files")
	flag.BoolVar(&b.serve, "serve", false, "only keep servers and their data, for other invocations with this -dir, until Ctrl-C")
	flag.BoolVar(&b.prepare, "prepare", false, "only build the peers and produce the data")
	flag.BoolVar(&b.report, "report", false, "only print what results.json holds")
	flag.StringVar(&b.page, "page", "", "also put the tables of results.json under the Results heading of this Markdown `FILE`, and keep its others")
	flag.Parse()
	return b
}

func (b *bench) run(ctx context.Context) (err error) {
	if runtime.GOOS != "linux" {
		return errors.New("it reads CPU time and memory from /proc: run it on Linux")
	}
	if b.runs < 1 || !(b.scale > 0 && b.scale <= 8) || b.large < 1 || b.large > mostOrders || flag.NArg() > 0 {
		return errors.New("give -runs from 1, -scale above 0 and up to 8, -large from 1 to 100000000, and no arguments; see -h")
	}
	if b.dir, err = filepath.Abs(b.dir); err != nil {
		return err
	}
	if err := os.MkdirAll(b.dir, 0o755); err != nil {
		return err
	}
	all, err := loadResults(b.path("results.json"))
	if err != nil {
		return err
	}
	if b.report {
		fmt.Print(markdown(b.rows(), all, nil))
		return b.writePage(all)
	}
	var chosen []row
	var names []string
	for _, r := range b.rows() {
		names = append(names, r.name)
		if b.only.MatchString(r.name) {
			chosen = append(chosen, r)
		}
	}
	if len(chosen) == 0 {
		return fmt.Errorf("-only matches none of the rows %v", names)
	}
	if !b.serve {
		if err := b.build(ctx); err != nil {
			return err
		}
	}
	stop, err := b.connect(ctx)
	defer func() { err = errors.Join(err, stop()) }()
	if err != nil {
		return err
	}
	if b.serve {
		return b.offerServers(ctx)
	}
	var failures []error
	for _, r := range chosen {
		result, err := b.runRow(ctx, r)
		if ctx.Err() != nil {
			return errors.New("interrupted; the finished rows are in " + b.path("results.json"))
		}
		failures = append(failures, err)
		if b.prepare {
			continue
		}
		all[r.name] = result
		fmt.Printf("%s\n%s\n", result.Setting, r.markdown(result))
		if len(r.targets) > 0 {
			fmt.Println(verdicts(all, r))
		}
		if err := errors.Join(all.save(b.path("results.json")), b.writePage(all)); err != nil {
			return err
		}
	}
	fmt.Print(verdicts(all, chosen...))
	return errors.Join(failures...)
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func note(format string, args ...any) {
	fmt.Fprintf(os.Stderr, time.Now().Format("15:04:05 ")+format+"\n", args...)
}
