package evidence

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
)

// Sources name what diagnose reads beside the broker. A file named - is standard input.
type Sources struct {
	Threads, Configs, Probes []string
	ThreadPattern, Log       string
	// PID is a running JVM's. HasPID means that it was given, so that 0 is refused.
	PID    int
	HasPID bool
	// StdinTaken means that the caller reads standard input itself.
	StdinTaken bool
}

// Findings returns what the sources show. There is none only if they name nothing.
func (s Sources) Findings(ctx context.Context, stdin io.Reader) (findings []lag.Finding, err error) {
	pattern, probes, err := s.check()
	if err != nil {
		return nil, err
	}
	// Files come first, so that a wrong one is refused before anything is touched.
	config, err := s.readConfig(ctx, stdin)
	if err != nil {
		return nil, err
	}
	var cost time.Duration
	writer := unknownClient
	if s.Log != "" {
		log, err := ReadFile(ctx, s.Log, stdin, ParseLog)
		if err != nil {
			return nil, err
		}
		findings, cost, writer = log.Findings(), log.Cost(), log.client()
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
		findings = append(findings, config.findings(cost, writer)...)
	}
	return findings, nil
}

func (s Sources) check() (pattern *regexp.Regexp, probes []*url.URL, err error) {
	fromStdin := lo.Count(slices.Concat([]string{s.Log}, s.Threads, s.Configs), "-")
	switch {
	case fromStdin > 1, fromStdin > 0 && s.StdinTaken:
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

// readConfig returns nil if no file is named.
func (s Sources) readConfig(ctx context.Context, stdin io.Reader) (*config, error) {
	paths := lo.Compact(s.Configs)
	if len(paths) == 0 {
		return nil, nil
	}
	var documents []document
	for _, path := range paths {
		more, err := ReadFile(ctx, path, stdin, parseDocuments)
		if err != nil {
			return nil, err
		}
		documents = append(documents, more...)
	}
	c, err := newConfig(documents)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", text.Safe(text.List(paths, 0)), err)
	}
	return c, nil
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
