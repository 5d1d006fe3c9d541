package console

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/broker"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/peek"
)

const (
	// peekFor is how long a request reads records. It then answers with what it has, well within scanTimeout.
	peekFor = 30 * time.Second
	// brokerTimeout is how long a broker has for the whole request.
	brokerTimeout = peekFor + lagTimeout
)

var errBrokerAway = errors.New("the broker cannot be read")

// whyOnlyStore says why a spill's waiting records cannot be looked at in its broker, or is empty if they can.
func whyOnlyStore(sp *store.Spill) string {
	if why := broker.NoPeek(sp.Address); why != "" {
		return why
	}
	if sp.Group == "" {
		return "this spill has no group, so nothing waits for it at a broker"
	}
	return ""
}

func peekQuery(c call, own ...string) (query url.Values, q peek.Query, err error) {
	if query, err = parameters(c.Request, append(own, "source", "key", "where", "state", "limit", "sample")...); err != nil {
		return nil, q, err
	}
	limit, errLimit := intParameter(query, "limit", 1000)
	sample, errSample := intParameter(query, "sample", math.MaxInt64)
	q = peek.Query{Where: query.Get("where"), Limit: int(limit), Sample: sample, Within: peekFor}
	if query.Has("key") {
		q.Key = append([]byte{}, query.Get("key")...)
	}
	q.States = lo.Map(query["state"], func(name string, _ int) spillway.State { return spillway.State(name) })
	for _, given := range query["id"] {
		id, errID := spillway.ParseID(given)
		q.IDs, err = append(q.IDs, id), cmp.Or(err, errID)
	}
	if query.Has("after") && err == nil {
		q.After, err = spillway.ParseID(query.Get("after"))
	}
	if err := cmp.Or(err, errLimit, errSample, q.Validate()); err != nil {
		return nil, q, errkind.Usage("%v", err)
	}
	return query, q, nil
}

// look opens the backlog that the parameter source names, for one call of read.
func (s *Server) look(ctx context.Context, c call, source string, q peek.Query, read func(context.Context, *peek.Backlog, peek.Query) error) error {
	switch why := whyOnlyStore(c.spill); {
	case source == "" || source == "store":
		b, err := peek.InStore(ctx, c.store, c.spill.Name)
		if err != nil {
			return err
		}
		return read(ctx, b.WithDecoder(s.config.Decoder), q)
	case source != "broker":
		return errkind.Usage("source must be store or broker")
	case why != "":
		return errkind.Usage("nothing was read: %s. Look in the store", why)
	}
	snap, err := c.spill.Snapshot(ctx)
	if err != nil {
		return err
	}
	q.Topics = snap.AllTopics()
	for _, id := range q.IDs { // The console's login may reach topics that are no spill's.
		if !slices.Contains(q.Topics, id.Topic) {
			return errkind.Usage("nothing was read: %s is not of a topic of spill %s", text.Safe(id.String()), c.spill.Name)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	switch err := s.lookAtBroker(ctx, c.spill, q, read); {
	case err == nil || errors.Is(err, spillway.ErrUsage):
		return err
	case errors.Is(err, context.DeadlineExceeded):
		return errkind.Errorf(errBrokerAway, "the broker of spill %s (%s) has not answered in %s", c.spill.Name, c.spill.Address, text.Duration(brokerTimeout))
	default:
		return errkind.Errorf(errBrokerAway, "%v", err)
	}
}

func (s *Server) lookAtBroker(ctx context.Context, sp *store.Spill, q peek.Query, read func(context.Context, *peek.Backlog, peek.Query) error) error {
	src, err := s.config.OpenSource(ctx, sp)
	if err != nil {
		return err
	}
	defer src.Close()
	b, err := peek.AtBroker(src, sp.Group)
	if err != nil {
		return err
	}
	return read(ctx, b.WithDecoder(s.config.Decoder), q)
}

func (s *Server) top(ctx context.Context, c call) (any, error) {
	query, q, err := peekQuery(c, "by")
	if err != nil {
		return nil, err
	}
	by := cmp.Or(query.Get("by"), "key")
	if err := q.ValidateTop(by); err != nil {
		return nil, err
	}
	var ranking *peek.Ranking
	err = s.look(ctx, c, query.Get("source"), q, func(ctx context.Context, b *peek.Backlog, q peek.Query) (err error) {
		ranking, err = b.Top(ctx, by, q)
		return err
	})
	return ranking, err
}

func (s *Server) records(ctx context.Context, c call) (any, error) {
	query, q, err := peekQuery(c, "id", "after", "shown")
	if err != nil {
		return nil, err
	}
	var listing *peek.Listing
	if err := s.look(ctx, c, query.Get("source"), q, func(ctx context.Context, b *peek.Backlog, q peek.Query) (err error) {
		listing, err = b.List(ctx, q)
		return err
	}); err != nil || query.Get("shown") != "true" {
		return listing, err
	}
	return struct {
		*peek.Listing
		Records []listedRecord `json:"records"`
	}{listing, lo.Map(listing.Records, func(r peek.Record, _ int) listedRecord { return showListed(ctx, &r) })}, nil
}

// listedRecord is a record of a listing, for a person to read.
type listedRecord struct {
	// ID is zero at a broker that has no offsets.
	ID       spillway.ID `json:"id,omitzero"`
	NativeID string      `json:"native_id,omitempty"`
	peek.Standing
	Shown *shownRecord `json:"shown"`
}

// showListed asks no registry: the listing has decoded the value already.
func showListed(ctx context.Context, r *peek.Record) listedRecord {
	listed := listedRecord{NativeID: text.Safe(r.NativeID), Standing: r.Standing, Shown: showRecord(ctx, &r.Record, nil)}
	if r.Offset >= 0 {
		listed.ID = r.ID()
	}
	current := &listed.Shown.Value
	if r.Corrections > 0 {
		current = new(showValue(ctx, r.Current(), nil))
		listed.Shown.Correction = current
	}
	if size := current.Size; r.Decoded != nil {
		*current = showValue(ctx, &spillway.Record{Value: r.Decoded}, nil)
		current.Form, current.Size = "decoded", size
	} else if r.DecodeError != "" {
		current.Note = "not decoded: " + r.DecodeError
	}
	return listed
}
