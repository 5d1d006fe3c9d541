package console

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/lag"
	"github.com/spillway/spillway/source"
)

const (
	// lagSample is how long each measurement watches the offsets, and lagTimeout how much longer it may take.
	lagSample   = 4 * time.Second
	lagTimeout  = 10 * time.Second
	lagInterval = time.Second
	// lagIdleLimit is how long a broker is still asked after anyone last looked.
	lagIdleLimit = time.Hour
	lagPoints    = 720
)

// lagAnswer is what is known of a spill's lag. Report is nil unless State is measured.
type lagAnswer struct {
	// State is measuring, measured, unavailable or no_group.
	State   string            `json:"state"`
	Error   string            `json:"error,omitempty"`
	Report  *lag.Report       `json:"report"`
	Figures map[string]string `json:"figures,omitempty"`
	History []lagPoint        `json:"history"`
}

// lagPoint has no lag where the measurement failed.
type lagPoint struct {
	At  time.Time `json:"at"`
	Lag *int64    `json:"lag"`
}

// lagMonitor measures one spill's lag for all who look, so that a broker's load does not grow with the team. Server.mu guards it.
type lagMonitor struct {
	answer lagAnswer
	asked  time.Time
}

func (s *Server) lag(_ context.Context, c call) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	monitor := s.monitors[c.spill.UUID]
	if monitor == nil {
		monitor = &lagMonitor{answer: lagAnswer{State: "measuring", History: []lagPoint{}}}
		s.monitors[c.spill.UUID] = monitor
		if s.ctx.Err() == nil {
			s.work.Go(func() { s.monitorLag(monitor, c.spill) })
		}
	}
	monitor.asked = time.Now()
	return monitor.answer, nil
}

var errNoGroup = errors.New("the spill has no group")

func (s *Server) monitorLag(monitor *lagMonitor, sp *store.Spill) {
	m := &lagClient{spill: sp, open: s.config.OpenSource}
	defer m.close()
	for sample := time.Duration(0); ; sample = lagSample { // The first figure comes at once, without rates.
		answer, point := lagAnswer{State: "measured"}, lagPoint{}
		switch report, err := m.measure(s.ctx, sample); {
		case errors.Is(err, errNoGroup):
			answer.State = "no_group"
		case err != nil:
			answer.State, answer.Error = "unavailable", text.Safe(err.Error())
		default:
			answer.Report, answer.Figures, point.Lag = report, measuredFigures(report, sp.Address), &report.Lag
		}
		point.At = time.Now().UTC()

		s.mu.Lock()
		answer.History = slices.Concat(downsample(monitor.answer.History), []lagPoint{point})
		monitor.answer = answer
		idle := time.Since(monitor.asked) > lagIdleLimit
		if idle {
			delete(s.monitors, sp.UUID)
		}
		s.mu.Unlock()
		wait := lagInterval
		if point.Lag == nil {
			wait += lagSample
		}
		if concurrent.Sleep(s.ctx, wait) != nil || idle {
			return
		}
	}
}

// downsample drops, from a full history, the point whose neighbours are closest, so that its whole span stays.
func downsample(history []lagPoint) []lagPoint {
	if len(history) < lagPoints {
		return history
	}
	between := func(i int) time.Duration { return history[i+1].At.Sub(history[i-1].At) }
	drop := 1
	for i := 2; i < lagPoints*3/4; i++ {
		if between(i) < between(drop) {
			drop = i
		}
	}
	return slices.Concat(history[:drop], history[drop+1:])
}

// lagClient keeps a connection to a spill's broker between measurements.
type lagClient struct {
	spill *store.Spill
	open  func(context.Context, *store.Spill) (source.Source, error)
	src   source.Source
}

func (m *lagClient) measure(ctx context.Context, sample time.Duration) (report *lag.Report, err error) {
	if m.spill.Group == "" && m.spill.Address == "" {
		return nil, errNoGroup
	}
	ctx, cancel := context.WithTimeout(ctx, sample+lagTimeout)
	defer cancel()
	snap, err := m.spill.Snapshot(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the spill's topics: %w", err)
	}
	if m.src == nil {
		src, err := m.open(ctx, m.spill)
		if err != nil {
			return nil, m.explain(err)
		}
		m.src = src
	}
	if _, isLog := m.src.(source.Log); isLog && m.spill.Group == "" {
		return nil, errNoGroup
	}
	if report, err = lag.Measure(ctx, m.src, lag.Options{Group: m.spill.Group, Topics: snap.Topics(), Sample: sample}); err != nil {
		m.close()
		return nil, m.explain(err)
	}
	if !slices.ContainsFunc(report.Partitions, func(p lag.Partition) bool { return p.Lag != nil }) {
		return nil, fmt.Errorf("the broker has no offsets for group %s, so its lag is unknown", m.spill.Group)
	}
	return report, nil
}

func (m *lagClient) explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the broker of spill %s (%s) has not answered in %s", m.spill.Name, m.spill.Address, text.Duration(lagTimeout))
	}
	return err
}

func (m *lagClient) close() {
	if m.src != nil {
		_ = m.src.Close() // It has only been read.
		m.src = nil
	}
}
