// Package seeded runs property tests on the same inputs every time, so that a
// test fails because of a change and never by chance.
package seeded

import (
	"flag"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

var fixSeed = sync.OnceValue(func() (err error) {
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "rapid.seed" })
	if !given {
		err = flag.Set("rapid.seed", "1")
	}
	return err
})

// Check is [rapid.Check] with a fixed seed. To explore, pass -rapid.seed=0
// for a random one, and -rapid.checks=N.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if err := fixSeed(); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, property)
}
