package demo

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/concurrent"
	"github.com/spillway/spillway/internal/text"
)

const (
	// slowCall is over replay's default --slow-call, so that the breaker opens.
	slowCall = 1500 * time.Millisecond
	slowFor  = 2500 * time.Millisecond
	downFor  = 4 * time.Second
)

// scheduleOutage has the service slow down, fail and recover once it has applied a
// third of the backlog, so that no machine is too fast to see it. The result
// ends the outage's goroutine and waits for it.
func (in *incident) scheduleOutage(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	begun := make(chan struct{})
	in.service.At(in.consumed+in.Records/3, func() {
		in.service.SetDelay(slowCall)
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
	in.narrator.interject(">> The inventory service slows down: each call takes " + text.Duration(slowCall) + ".")
	if concurrent.Sleep(ctx, slowFor) != nil {
		return
	}
	in.service.SetDown(http.StatusServiceUnavailable)
	in.service.SetDelay(0)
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
