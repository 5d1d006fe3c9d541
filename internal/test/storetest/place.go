package storetest

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/store/objects"
	"github.com/spillway/spillway/source"
)

// RunPlace is the conformance test of a place for packs. Each call of fresh gives the address of an empty one.
func RunPlace(t *testing.T, open objects.Opener, fresh func(*testing.T) string) {
	content := bytes.Repeat([]byte("0123456789\x00\xff\r\n"), 200_000)
	run := func(name string, test func(*testing.T, objects.Place)) {
		t.Run(name, func(t *testing.T) {
			p := Must(open(t.Context(), fresh(t)))
			check(t, p.Make(t.Context(), "spill"))
			test(t, p)
		})
	}
	missing := func(t *testing.T, p objects.Place, name string) {
		t.Helper()
		_, err := p.Get(t.Context(), name, 0, 1)
		require.ErrorIs(t, err, objects.ErrMissing)
		require.NotErrorIs(t, err, source.ErrUnavailable)
		require.ErrorContains(t, err, p.URL(name))
	}

	run("any range comes back, up to the object's end", func(t *testing.T, p objects.Place) {
		check(t, p.Put(t.Context(), "spill/a", content))
		size := int64(len(content))
		for _, r := range [][2]int64{{0, size}, {0, 1}, {3, 0}, {12, 100_000}, {size - 1, 1}, {size - 5, 10}, {size, 1}, {size + 7, 10}} {
			got := Must(p.Get(t.Context(), "spill/a", r[0], r[1]))
			require.True(t, bytes.Equal(content[min(r[0], size):min(r[0]+r[1], size)], got), "%d bytes from %d on", r[1], r[0])
		}
		require.Less(t, cap(Must(p.Get(t.Context(), "spill/a", size-5, 1<<31))), 4096, "a length decides no allocation")
		missing(t, p, "spill/b")
	})
	run("making and putting can be repeated", func(t *testing.T, p objects.Place) {
		for range 2 {
			check(t, p.Put(t.Context(), "spill/a", []byte("bytes")))
			check(t, p.Make(t.Context(), "spill"))
		}
		require.Equal(t, "bytes", string(Must(p.Get(t.Context(), "spill/a", 0, 99))))
	})
	run("its address leads to the same objects", func(t *testing.T, p objects.Place) {
		check(t, p.Put(t.Context(), "spill/a", []byte("bytes")))
		again := Must(open(t.Context(), p.Address()))
		require.Equal(t, p.Address(), again.Address())
		require.Equal(t, "bytes", string(Must(again.Get(t.Context(), "spill/a", 0, 5))))
	})
	run("deleting takes any number of names, of objects that exist or not", func(t *testing.T, p objects.Place) {
		var names []string
		for i := range 1001 {
			names = append(names, fmt.Sprint("spill/", i))
		}
		for _, name := range []string{names[0], names[1000], "spill/kept"} {
			check(t, p.Put(t.Context(), name, []byte("x")))
		}
		check(t, p.Delete(t.Context(), nil))
		check(t, p.Delete(t.Context(), names))
		missing(t, p, names[0])
		missing(t, p, names[1000])
		require.Len(t, Must(p.Get(t.Context(), "spill/kept", 0, 1)), 1)
	})
	run("clearing takes one folder, and none that begins alike", func(t *testing.T, p objects.Place) {
		check(t, p.Make(t.Context(), "spill2"))
		for _, name := range []string{"spill/a", "spill/b", "spill2/a"} {
			check(t, p.Put(t.Context(), name, []byte("bytes")))
		}
		for _, want := range [][2]int64{{2, 10}, {0, 0}} {
			count, size, err := p.Clear(t.Context(), "spill")
			check(t, err)
			require.Equal(t, want, [2]int64{count, size})
		}
		require.Len(t, Must(p.Get(t.Context(), "spill2/a", 0, 5)), 5)
	})
	run("examining finds no fault, and judges durability", func(t *testing.T, p objects.Place) {
		results := map[string]source.Result{}
		for _, c := range p.Examine(t.Context()) {
			require.NotEqual(t, source.Failed, c.Result, c)
			results[c.Name] = c.Result
		}
		require.Contains(t, results, "Durability")
	})
}
