package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/evidence"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/properties"
	"github.com/spillway/spillway/lag"
)

// evidenceFlags name what diagnose reads beside the broker.
type evidenceFlags struct {
	threads, probes      []string
	pattern, log, config string
	pid                  int
}

func (o *evidenceFlags) add(f *pflag.FlagSet) {
	f.StringArrayVar(&o.threads, "threads", nil, "a `FILE` with Java thread dumps, or - for standard input; may repeat")
	f.IntVar(&o.pid, "pid", 0, "take three thread dumps of the JVM with this process `ID`, and read its heap use and GC time")
	f.StringVar(&o.pattern, "thread-pattern", "", "a `REGEXP` that picks the consumer threads by name or frame")
	f.StringVar(&o.log, "log", "", "the consumer's log `FILE`, or - for standard input")
	f.StringArrayVar(&o.probes, "probe", nil, "time a few GET requests to a dependency's `URL`; may repeat")
	f.StringVar(&o.config, "consumer-config", "", "check the consumer's settings in a properties `FILE`")
}

// evidence returns the findings in what the flags name. given is false if they name nothing.
func (a *app) evidence(ctx context.Context, o *evidenceFlags) (findings []lag.Finding, given bool, err error) {
	pattern, probes, err := a.checkEvidence(o)
	if err != nil {
		return nil, true, err
	}
	// Files come first, so that a wrong one is refused before anything is touched.
	var config *evidence.Config
	if o.config != "" {
		settings, err := properties.ReadFile(o.config)
		if err != nil {
			return nil, true, err
		}
		if config, err = evidence.ParseConfig(settings); err != nil {
			return nil, true, fmt.Errorf("read %s: %w", text.Safe(o.config), err)
		}
	}
	var cost time.Duration
	if o.log != "" {
		log, err := evidence.ReadFile(ctx, o.log, a.out.stdin, evidence.ParseLog)
		if err != nil {
			return nil, true, err
		}
		findings, cost = log.Findings(), log.Cost()
	}
	threads, err := a.threadEvidence(ctx, o, pattern)
	if err != nil {
		return nil, true, err
	}
	findings = append(threads, findings...)
	for _, u := range probes {
		finding, mean, err := evidence.Probe(ctx, u, evidence.ProbeTimeout)
		if err != nil {
			return nil, true, err
		}
		findings, cost = append(findings, finding), max(cost, mean)
	}
	if config != nil {
		findings = append(findings, config.Findings(cost)...)
	}
	return findings, len(findings) > 0, nil
}

func (a *app) checkEvidence(o *evidenceFlags) (pattern *regexp.Regexp, probes []*url.URL, err error) {
	fromStdin := 0
	for _, path := range append([]string{o.log}, o.threads...) {
		if path == "-" {
			fromStdin++
		}
	}
	switch {
	case fromStdin > 1:
		return nil, nil, errkind.Usage("only one file can be - (standard input)")
	case a.settings.given("pid") && o.pid <= 0:
		return nil, nil, errkind.Usage("--pid must be a process ID; jcmd -l lists the JVMs")
	case o.pattern != "" && o.pid == 0 && len(o.threads) == 0:
		return nil, nil, errkind.Usage("--thread-pattern needs --threads or --pid")
	case o.pattern != "":
		if pattern, err = regexp.Compile(o.pattern); err != nil {
			return nil, nil, errkind.Usage("--thread-pattern: %v", err)
		}
	}
	for _, address := range o.probes {
		u, err := evidence.ParseProbe(address)
		if err != nil {
			return nil, nil, errkind.Usage("--probe: %v", err)
		}
		probes = append(probes, u)
	}
	return pattern, probes, nil
}

func (a *app) threadEvidence(ctx context.Context, o *evidenceFlags, pattern *regexp.Regexp) (findings []lag.Finding, err error) {
	var dumps []evidence.Dump
	for _, path := range o.threads {
		more, err := evidence.ReadFile(ctx, path, a.out.stdin, evidence.ParseDumps)
		if err != nil {
			return nil, err
		}
		dumps = append(dumps, more...)
	}
	if o.pid > 0 {
		more, memory, err := evidence.Attach(ctx, o.pid)
		if err != nil {
			return nil, err
		}
		dumps, findings = append(dumps, more...), append(findings, memory)
	}
	if len(dumps) == 0 {
		return nil, nil
	}
	threads, err := evidence.Threads(dumps, pattern)
	if errors.Is(err, evidence.ErrNoConsumers) {
		threads, err = []lag.Finding{{
			Cause: "threads_unknown", Weight: lag.WeightNote + 10,
			Evidence: "No thread in the dumps could be told to be a consumer's, or matches the pattern.",
			Next:     "Check that this is the consumer's JVM, and that its threads have not died. Name them with --thread-pattern. These dumps leave out virtual threads that wait.",
		}}, nil
	}
	return append(threads, findings...), err
}
