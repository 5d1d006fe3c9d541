package spillway_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/spillway/spillway"
)

func TestClassOf(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want spillway.Class
	}{
		"plain error":           {io.EOF, spillway.Failed},
		"deadline":              {fmt.Errorf("post: %w", context.DeadlineExceeded), spillway.Unavailable},
		"cancellation":          {context.Canceled, spillway.Unavailable},
		"connection's time-out": {&net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}, spillway.Unavailable},
		"no time-out":           {&os.PathError{Op: "open", Err: os.ErrNotExist}, spillway.Failed},
		"wrapped class":         {fmt.Errorf("post: %w", spillway.Rejected.Wrap(io.EOF)), spillway.Rejected},
		"joined class":          {errors.Join(io.EOF, spillway.Misconfigured.Wrap(io.EOF)), spillway.Misconfigured},
		"class over time-out":   {spillway.Failed.Wrap(context.DeadlineExceeded), spillway.Failed},
		"outer over inner":      {spillway.Unavailable.Wrap(spillway.Rejected.Wrap(io.EOF)), spillway.Unavailable},
		"class left out":        {&spillway.Failure{RetryAfter: time.Second}, spillway.Failed},
		"unknown over known":    {spillway.Class("retry").Wrap(spillway.Rejected.Wrap(io.EOF)), spillway.Rejected},
	} {
		if got := spillway.ClassOf(c.err); got != c.want {
			t.Errorf("%s: class %q, want %q", name, got, c.want)
		}
	}
}

func TestWrapKeepsTheError(t *testing.T) {
	if err := spillway.Rejected.Wrap(nil); err != nil {
		t.Errorf("Wrap(nil) = %#v", err)
	}
	if err := spillway.Rejected.Wrap(io.EOF); !errors.Is(err, io.EOF) || err.Error() != "EOF" {
		t.Errorf("Wrap(io.EOF) = %v", err)
	}
	if got := (&spillway.Failure{Class: spillway.Unavailable}).Error(); got != "unavailable" {
		t.Errorf("a Failure without an error reads %q", got)
	}
}

func ExampleClass_Wrap() {
	err := spillway.Rejected.Wrap(errors.New("order A17 names no product"))
	fmt.Printf("%s: %v\n", spillway.ClassOf(err), err)
	// Output: rejected: order A17 names no product
}
