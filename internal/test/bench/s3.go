package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/pierrec/lz4/v4"
	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/store"
	"github.com/spillway/spillway/internal/test/testserver"
)

// startS3 also gives this process, and so its children, the server's login in place of the user's own.
func (b *bench) startS3(ctx context.Context) (err error) {
	note("starting SeaweedFS")
	if b.s3, err = testserver.StartS3(ctx); err != nil {
		return err
	}
	if err := b.s3.LogIn(); err != nil {
		return errors.Join(err, b.s3.Close())
	}
	return nil
}

func (b *bench) stopS3(context.Context) error { return b.s3.Close() }

// drainToS3 gives the objects' room, to which withRoom adds the ledger's.
func (b *bench) drainToS3(ctx context.Context, t task) (sample, error) {
	if err := flushDisk(ctx); err != nil {
		return sample{}, err
	}
	address := b.s3.Address(newGroup())
	s, err := b.drain(b.near, "--pack-to", address)(ctx, t)
	b.pending = "" // The packs will be gone with the server.
	if err != nil {
		return s, err
	}
	sizes, err := testserver.ListS3(ctx, address)
	if s.Room = lo.Sum(lo.Values(sizes)); err == nil && s.Room == 0 {
		err = errors.New("the drain has written no object")
	}
	return s, err
}

// archiving is how Benthos makes objects: of so many records, a line each, and compressed.
type archiving struct {
	records   int
	algorithm string
	// atOutput gathers and compresses them in the output, as its docs show. Otherwise each
	// partition's are gathered in the input, and compressed on all cores.
	atOutput bool
}

func (a archiving) String() string {
	return fmt.Sprintf("%s, batch at the %s: %d", a.algorithm, lo.Ternary(a.atOutput, "output", "input"), a.records)
}

func (a archiving) settings() []string {
	policy := fmt.Sprintf("count: %d, period: 500ms", a.records)
	processors := fmt.Sprintf("[{archive: {format: lines}}, {compress: {algorithm: %s, level: %d}}]", a.algorithm, lo.Ternary(a.algorithm == "gzip", gzip.BestSpeed, -1))
	if a.atOutput {
		return []string{"INPUT_BATCHING={}", "PIPELINE=[]", "OUTPUT_BATCHING={" + policy + ", processors: " + processors + "}"}
	}
	return []string{"INPUT_BATCHING={" + policy + "}", "PIPELINE=" + processors, "OUTPUT_BATCHING={}"}
}

func (a archiving) decompress(object []byte) ([]byte, error) {
	switch a.algorithm {
	case "snappy":
		return s2.Decode(nil, object)
	case "lz4":
		return io.ReadAll(lz4.NewReader(bytes.NewReader(object)))
	}
	r, err := gzip.NewReader(bytes.NewReader(object))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// benthosToS3 follows Benthos's own count of what it has uploaded, since listing the objects would slow the server.
func (b *bench) benthosToS3(a archiving) runner {
	return func(ctx context.Context, t task) (s sample, err error) {
		port, err := testserver.ReservePort(0)
		group := newGroup()
		if err := errors.Join(err, b.empty(ctx), flushDisk(ctx), b.unpack("benthos-s3.yaml", "benthos.yaml", append(a.settings(),
			"BROKER="+b.Kafka, "TOPIC="+t.topic(), "GROUP="+group, fmt.Sprint("PORT=", port), "URL="+b.s3.Endpoint, "BUCKET="+testserver.S3Bucket,
			"REGION="+testserver.S3Region, "KEY_ID="+testserver.S3Key, "SECRET="+testserver.S3Secret))); err != nil {
			return s, err
		}
		command := b.peers["benthos"].command
		p, err := b.start(ctx, nil, command[0], command[1:]...)
		if err != nil {
			return s, err
		}
		s, err = p.follow(t.Want.Records, 50*time.Millisecond, func() (int64, error) { return sentByBenthos(port) })
		s.Peak = p.stop(os.Kill).Peak
		if err != nil {
			return s, err
		}
		s.Room, err = b.checkArchives(ctx, b.s3.Address(group), a, t)
		return s, err
	}
}

func sentByBenthos(port int) (sent int64, err error) {
	response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/stats", port))
	if errors.Is(err, syscall.ECONNREFUSED) { // It has yet to start, or follow finds it gone.
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var metrics map[string]any
	err = json.NewDecoder(response.Body).Decode(&metrics)
	for name, value := range metrics {
		if n, ok := value.(float64); ok && strings.HasPrefix(name, "output_sent{") {
			sent += int64(n)
		}
	}
	return sent, err
}

// checkArchives checks the lines of the objects at an address, and returns the objects' size.
func (b *bench) checkArchives(ctx context.Context, address string, a archiving, t task) (room int64, err error) {
	st, err := openStore(ctx, b.near().store)
	if err != nil {
		return 0, err
	}
	defer st.Close()
	place, errOpen := store.Of(st).OpenPlace(ctx, address)
	sizes, errList := testserver.ListS3(ctx, address)
	if err := errors.Join(errOpen, errList); err != nil {
		return 0, err
	}
	c := newTally(t.Orders, true)
	for name, size := range sizes {
		object, err := place.Get(ctx, name, 0, size)
		if err == nil {
			object, err = a.decompress(object)
		}
		if err != nil {
			return 0, fmt.Errorf("read %s: %w", place.URL(name), err)
		}
		for value := range bytes.SplitSeq(object, []byte("\n")) {
			c.add(value)
		}
		room += size
	}
	return room, c.check(t.Want)
}
