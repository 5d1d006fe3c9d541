package demo

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/concurrent"
)

const downFor = 1500 * time.Millisecond

// scheduleOutage has the service fail and recover once it has applied n more
// orders, so that no machine is too fast to see it. The result
// ends the outage's goroutine and waits for it.
func (in *incident) scheduleOutage(ctx context.Context, n int64) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	begun := make(chan struct{})
	in.service.At(in.service.Counts().Orders+n, func() {
		in.service.SetDown(http.StatusServiceUnavailable)
		close(begun)
	})
	var outage sync.WaitGroup
	outage.Go(func() {
		select {
		case <-begun:
			in.playOutage(ctx)
		case <-ctx.Done():
		}
	})
	return func() {
		cancel()
		outage.Wait()
	}
}

func (in *incident) playOutage(ctx context.Context) {
	in.narrator.interject(">> The inventory service fails: each call gets HTTP 503.")
	for wait := downFor; ; wait = downFor / 10 {
		if concurrent.Sleep(ctx, wait) != nil {
			return
		}
		if in.service.Refused() > 0 { // An outage that replay never met would show nothing.
			break
		}
	}
	in.narrator.interject(">> The inventory service recovers.")
	in.service.SetDown(0)
}
