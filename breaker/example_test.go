package breaker_test

import (
	"fmt"

	"github.com/spillway/spillway/breaker"
)

func Example() {
	b := breaker.New(breaker.Config{})
	calls := 0
	for range 100 {
		if call, ok := b.Allow(); ok {
			calls++
			call.Done(breaker.Failure) // The service is down.
		}
	}
	fmt.Println(calls, "calls were made, and the breaker is", b.Status().State)
	// Output: 20 calls were made, and the breaker is open
}
