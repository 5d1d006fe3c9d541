package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/spillway/spillway/internal/text"
)

// copyAndStop does as much of the copy as it can before the application stops, which keeps the stop short.
func (r *logRun) copyAndStop(ctx context.Context) error {
	for _, next := range []func(context.Context) error{r.copy, r.catchUp, r.copy, r.stopApplication} {
		if err := next(ctx); err != nil {
			return err
		}
	}
	if gone, err := r.awaitEmpty(ctx); err != nil || !gone {
		return err
	}
	return r.catchUp(ctx)
}

// catchUp adds what has arrived to the spans, unless the options set their ends.
func (r *logRun) catchUp(ctx context.Context) error {
	if r.opts.MaxRecords > 0 || r.opts.Until.kind != unset {
		return nil
	}
	return r.extend(ctx, true)
}

func (r *run) stopApplication(ctx context.Context) error {
	if r.opts.Stop == nil || r.stopped {
		return nil
	}
	if _, err := r.spill.Audit(ctx, r.hookPrefix+"stop", lo.Assign(r.hookDetail)); err != nil {
		return err
	}
	r.stopped = true
	r.opts.Wait = cmp.Or(r.opts.Wait, defaultWait)
	r.note(WaitingForStop, "stopping the application")
	if err := r.opts.Stop(ctx); err != nil {
		return fmt.Errorf("could not stop the application, and so claimed nothing: %w. What is staged is safe: run the same command again when that is fixed", err)
	}
	return nil
}

// startApplication calls Start if Stop was called, and returns the error of the whole run.
func (r *run) startApplication(ctx context.Context, failed error) error {
	if !r.stopped || r.opts.Start == nil {
		return failed
	}
	interrupted := ctx.Err() != nil
	ctx = context.WithoutCancel(ctx)
	r.note(WaitingForStart, "starting the application")
	err := r.opts.Start(ctx)
	r.note("", "")
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	// The store may be what failed, and that error is the one to tell.
	_, _ = r.spill.Audit(ctx, r.hookPrefix+"start", lo.Assign(r.hookDetail, map[string]any{"failed": err != nil}))
	if err == nil {
		return failed
	}
	err = fmt.Errorf("THE APPLICATION MAY STILL BE STOPPED: %w. Start it by hand", err)
	if interrupted { // Or the caller would take it for a clean stop.
		return err
	}
	return errors.Join(failed, err)
}

// startWait starts the time that Wait allows, unless that has begun, and says what it is for.
func (r *logRun) startWait(what string) {
	if r.opts.Wait > 0 && r.waitEnds.IsZero() {
		r.waitEnds = time.Now().Add(r.opts.Wait)
		if !r.stopped {
			what += ": stop the application now"
		}
		r.notify("Waiting up to %s for %s.", text.Duration(r.opts.Wait), what)
	}
}

func (r *logRun) waitIsOver() bool { return !time.Now().Before(r.waitEnds) }

func (r *logRun) startWaitForMembers() {
	r.startWait("the members of group " + text.Safe(r.opts.Group) + " to leave")
}

// awaitEmpty waits, for as long as Wait allows, until the group has no members.
func (r *logRun) awaitEmpty(ctx context.Context) (gone bool, err error) {
	r.startWaitForMembers()
	for !r.waitIsOver() {
		if err := sleep(ctx, min(poll, time.Until(r.waitEnds))); err != nil {
			return false, err
		}
		group, err := r.readGroup(ctx)
		if err != nil || len(group.Members) == 0 {
			return err == nil, err
		}
		r.watch.begin(group, r.opts.quiet)
		note := "waiting for " + text.Plural(int64(len(group.Members)), "member") + " to leave"
		if group.Members[0].InstanceID != "" {
			note += "; a static one stays until its session times out"
		} else {
			note += "; one that was killed stays until its session times out"
		}
		r.note(WaitingForMembers, note)
	}
	return false, nil
}
