package evidence

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/internal/text/properties"
	"github.com/spillway/spillway/lag"
)

// Sources name what diagnose reads beside the broker. A file named - is standard input.
type Sources struct {
	Threads, Probes            []string
	ThreadPattern, Log, Config string
	// PID is a running JVM's. HasPID means that it was given, so that 0 is refused.
	PID    int
	HasPID bool
}

// Findings returns what the sources show. There is none only if they name nothing.
func (s Sources) Findings(ctx context.Context, stdin io.Reader) (findings []lag.Finding, err error) {
	pattern, probes, err := s.check()
	if err != nil {
		return nil, err
	}
	// Files come first, so that a wrong one is refused before anything is touched.
	var config *Config
	if s.Config != "" {
		settings, err := properties.ReadFile(s.Config)
		if err != nil {
			return nil, err
		}
		if config, err = ParseConfig(settings); err != nil {
			return nil, fmt.Errorf("read %s: %w", text.Safe(s.Config), err)
		}
	}
	var cost time.Duration
	if s.Log != "" {
		log, err := ReadFile(ctx, s.Log, stdin, ParseLog)
		if err != nil {
			return nil, err
		}
		findings, cost = log.Findings(), log.Cost()
	}
	threads, err := s.threadFindings(ctx, stdin, pattern)
	if err != nil {
		return nil, err
	}
	findings = append(threads, findings...)
	for _, u := range probes {
		finding, mean, err := Probe(ctx, u, ProbeTimeout)
		if err != nil {
			return nil, err
		}
		findings, cost = append(findings, finding), max(cost, mean)
	}
	if config != nil {
		findings = append(findings, config.Findings(cost)...)
	}
	return findings, nil
}

func (s Sources) check() (pattern *regexp.Regexp, probes []*url.URL, err error) {
	fromStdin := lo.Count(append([]string{s.Log}, s.Threads...), "-")
	switch {
	case fromStdin > 1:
		return nil, nil, errkind.Usage("only one file can be - (standard input)")
	case s.HasPID && s.PID <= 0:
		return nil, nil, errkind.Usage("--pid must be a process ID; jcmd -l lists the JVMs")
	case s.ThreadPattern != "" && s.PID == 0 && len(s.Threads) == 0:
		return nil, nil, errkind.Usage("--thread-pattern needs --threads or --pid")
	case s.ThreadPattern != "":
		if pattern, err = regexp.Compile(s.ThreadPattern); err != nil {
			return nil, nil, errkind.Usage("--thread-pattern: %v", err)
		}
	}
	for _, address := range s.Probes {
		u, err := ParseProbe(address)
		if err != nil {
			return nil, nil, errkind.Usage("--probe: %v", err)
		}
		probes = append(probes, u)
	}
	return pattern, probes, nil
}

func (s Sources) threadFindings(ctx context.Context, stdin io.Reader, pattern *regexp.Regexp) (findings []lag.Finding, err error) {
	var dumps []Dump
	for _, path := range s.Threads {
		more, err := ReadFile(ctx, path, stdin, ParseDumps)
		if err != nil {
			return nil, err
		}
		dumps = append(dumps, more...)
	}
	if s.PID > 0 {
		more, memory, err := Attach(ctx, s.PID)
		if err != nil {
			return nil, err
		}
		dumps, findings = append(dumps, more...), append(findings, memory)
	}
	if len(dumps) == 0 {
		return nil, nil
	}
	return append(Threads(dumps, pattern), findings...), nil
}
