package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/avast/retry-go/v4"

	"github.com/spillway/spillway/internal/database"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

const (
	// placeNotice is how long a place may be away before a person hears of it, and placeNoticeEvery how often they do.
	placeNotice      = 2 * time.Second
	placeNoticeEvery = 30 * time.Second
	// tidyTimeout bounds a deletion that nothing depends on, which an interrupted command makes too.
	tidyTimeout = 2 * time.Second
	// maxFreed bounds the names that are remembered of objects that could not be deleted.
	maxFreed = 10_000
)

// places is what a process keeps of the places that have a store's packs.
type places struct {
	mu      sync.Mutex
	openers map[string]objects.Opener
	opened  map[string]objects.Place
	// freed has, by a spill's UUID, the objects that are still to be deleted if they have no row.
	freed map[string][]string
	// noticed is when a person last heard of an outage, in seconds since 1970.
	noticed atomic.Int64
	// waiting counts the calls that have gone on for placeNotice.
	waiting atomic.Int64
}

func newPlaces() *places {
	return &places{openers: map[string]objects.Opener{}, opened: map[string]objects.Place{}, freed: map[string][]string{}}
}

func (p *places) takeFreed(spill string) (names []string, had bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	names, had = p.freed[spill]
	delete(p.freed, spill)
	return names, had
}

func (p *places) keepFreed(spill string, names []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := append(p.freed[spill], names...)
	p.freed[spill] = all[:min(len(all), maxFreed)]
}

// UseObjects lets the store keep packs at addresses of a scheme.
func (s *Store) UseObjects(scheme string, open objects.Opener) {
	s.places.mu.Lock()
	defer s.places.mu.Unlock()
	s.places.openers[scheme] = open
}

// OpenPlace returns the place for packs at an address. One without a scheme is a folder.
func (s *Store) OpenPlace(ctx context.Context, address string) (place objects.Place, err error) {
	s.places.mu.Lock()
	defer s.places.mu.Unlock()
	address = strings.TrimSpace(address)
	scheme, _, isURL := strings.Cut(address, ":/")
	switch open := s.places.openers[strings.ToLower(scheme)]; {
	case s.places.opened[address] != nil:
		return s.places.opened[address], nil
	case address == "":
		return nil, errkind.Usage("--pack-to is empty: give it s3://BUCKET/PREFIX or a folder")
	case !isURL || len(scheme) < 2: // One letter is a drive.
		return objects.OpenFolder(ctx, address)
	case open != nil:
		if place, err = open(ctx, address); err == nil {
			s.places.opened[address] = place
		}
		return place, err
	case strings.EqualFold(scheme, "s3"):
		return nil, errkind.Usage("this program cannot reach packs in S3: call Enable of package staging/s3 on the store first")
	}
	return nil, errkind.Usage("--pack-to %s is of no kind that Spillway knows: give it s3://BUCKET/PREFIX or a folder", text.Safe(text.RedactURL(address)))
}

// folderOf returns the name of a spill's folder in its place.
func folderOf(uuid string) string { return objects.FolderPrefix + segment(uuid) }

func (s *Spill) objectPath(name string) string { return folderOf(s.UUID) + "/" + segment(name) }

// segment keeps a name from the database within one part of a path, so that a damaged row can read or delete nothing
// outside its spill's folder. It changes no name that Spillway gives.
func segment(name string) string {
	if strings.Trim(name, ".") == "" {
		return strings.ReplaceAll(name, ".", "%2E")
	}
	return url.QueryEscape(name)
}

// PackFolder names the folder that has the spill's packs, for people. It is empty if they have no place.
func (s *Spill) PackFolder(ctx context.Context) (string, error) {
	if s.Layout.PackTo == "" {
		return "", nil
	}
	place, err := s.store.OpenPlace(ctx, s.Layout.PackTo)
	if err != nil {
		return "", err
	}
	return place.URL(folderOf(s.UUID)), nil
}

// makeFolder shows, before a spill remembers its place, that what is written there can be read back. Unlike later uses it does not wait out an outage.
func (s *Store) makeFolder(ctx context.Context, uuid string) error {
	place, err := s.OpenPlace(ctx, s.layout.PackTo)
	if err != nil {
		return err
	}
	name, probe := folderOf(uuid)+"/probe", []byte(uuid)
	if err := place.Make(ctx, folderOf(uuid)); err != nil {
		return err
	}
	if err := place.Put(ctx, name, probe); err != nil {
		return err
	}
	got, err := place.Get(ctx, name, 0, int64(len(probe)))
	_ = place.Delete(ctx, []string{name}) // Only pruning and a purge need that right, and they say so.
	if err == nil && !bytes.Equal(got, probe) || errors.Is(err, objects.ErrMissing) {
		err = fmt.Errorf("%s does not read back as it was written, so no pack is kept there. Check --pack-to, and any proxy or cache before it", place.URL(name))
	}
	return err
}

// tidy runs fn, which deletes what no row leads to, once and briefly.
func (s *Store) tidy(ctx context.Context, address string, fn func(context.Context, objects.Place)) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	if place, err := s.OpenPlace(ctx, address); err == nil {
		fn(ctx, place)
	}
}

// dropFolder deletes the folder of a spill that was not created after all.
func (s *Store) dropFolder(ctx context.Context, uuid string) {
	s.tidy(ctx, s.layout.PackTo, func(ctx context.Context, place objects.Place) { _, _, _ = place.Clear(ctx, folderOf(uuid)) })
}

func (s *Spill) putObject(ctx context.Context, name string, data []byte) error {
	err := s.store.atPlace(ctx, s.Layout.PackTo, func(place objects.Place) error { return place.Put(ctx, s.objectPath(name), data) })
	if err != nil { // A purge deletes the folder, which then only seems to be lost.
		if gone := s.db.Read(ctx, func(*database.Conn) error { return nil }); errors.Is(gone, ErrNoSpill) {
			return gone
		}
	}
	return err
}

func (s *Spill) getObject(ctx context.Context, name string, at, length int64) (data []byte, err error) {
	err = s.store.atPlace(ctx, s.Layout.PackTo, func(place objects.Place) error {
		data, err = place.Get(ctx, s.objectPath(name), at, length)
		return err
	})
	return data, err
}

// WaitingFor names what the store has waited seconds for, other than its database, or returns "".
func (s *Spill) WaitingFor() string {
	if s.Layout.PackTo == "" || s.store.places.waiting.Load() <= 0 {
		return ""
	}
	return "the " + s.Layout.String()
}

// atPlace runs fn again while the place is away, for as long as a transaction waits for the database.
func (s *Store) atPlace(ctx context.Context, address string, fn func(objects.Place) error) error {
	place, err := s.OpenPlace(ctx, address)
	if err != nil {
		return err
	}
	began, slow := time.Now(), time.AfterFunc(placeNotice, func() { s.places.waiting.Add(1) })
	defer func() {
		if !slow.Stop() {
			s.places.waiting.Add(-1)
		}
	}()
	err = retry.Do(func() error { return fn(place) },
		retry.Context(ctx), retry.Attempts(0), retry.LastErrorOnly(true),
		retry.Delay(50*time.Millisecond), retry.MaxDelay(2*time.Second), retry.MaxJitter(100*time.Millisecond),
		retry.RetryIf(func(err error) bool {
			return ctx.Err() == nil && errors.Is(err, source.ErrUnavailable) && time.Since(began) < database.RetryFor
		}),
		retry.OnRetry(func(_ uint, err error) {
			last, now := s.places.noticed.Load(), time.Now()
			if s.db.Notify != nil && now.Sub(began) >= placeNotice && now.Sub(time.Unix(last, 0)) >= placeNoticeEvery && s.places.noticed.CompareAndSwap(last, now.Unix()) {
				s.db.Notify(fmt.Sprintf("The packs cannot be reached (%s). Trying again for up to %s.", strings.TrimSuffix(err.Error(), "."), text.Duration(database.RetryFor)))
			}
		}))
	if errors.Is(err, source.ErrUnavailable) { // No caller must take it for an outage of the broker, and wait once more.
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return fmt.Errorf("the packs could not be reached for %s: %s. What was committed is safe: run the same command again when they are back",
			text.Duration(database.RetryFor), strings.TrimSuffix(err.Error(), "."))
	}
	return err
}
