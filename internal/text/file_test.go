package text

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/spillway/spillway/internal/test/seeded"
)

func inUTF16(s string, order binary.AppendByteOrder) (b []byte) {
	for _, unit := range utf16.Encode([]rune(s)) {
		b = order.AppendUint16(b, unit)
	}
	return b
}

// savedForms returns s in each encoding that is read, and with each line ending.
func savedForms(s string) (forms [][]byte) {
	for _, lines := range []string{s, strings.ReplaceAll(s, "\n", "\r\n")} {
		marked := BOM + lines
		forms = append(forms, []byte(lines), []byte(marked), inUTF16(marked, binary.LittleEndian), inUTF16(marked, binary.BigEndian))
	}
	return forms
}

func save(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "saved.txt")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestEverySavedFormReadsLikeTheCleanOne(t *testing.T) {
	for _, want := range []string{
		"", "a", "\n", "a=1\n\nb=é😀\n", "lone\rreturn\r", "\x1b[31mERROR\x1b[0m\n", "# 注文の一覧\ntopic=注文\n",
		strings.Repeat("x", checkedSize/2-1) + "😀\n", strings.Repeat("a line of é\n", 2000),
	} {
		for i, form := range savedForms(want) {
			if got, err := ReadFile(save(t, form), int64(len(form))); got != want || err != nil {
				t.Errorf("form %d of %.30q: got %.30q, %v", i, want, got, err)
			}
		}
	}
}

func TestReaderTakesItsInputInAnyPieces(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		lines := rapid.SliceOf(rapid.StringMatching(`[a-z]{8}=[\pL\pN 😀]{0,6}\n`)).Draw(t, "lines")
		want := strings.Repeat(strings.Join(lines, ""), rapid.IntRange(1, 10).Draw(t, "times"))
		form := rapid.SampledFrom(savedForms(want)).Draw(t, "form")
		require.NoError(t, iotest.TestReader(NewReader(iotest.OneByteReader(bytes.NewReader(form))), []byte(want)))
	})
}

func TestUTF16WithoutAMarkIsRefused(t *testing.T) {
	for _, content := range []string{"a", "# 注文の一覧\ntopic=注文\n", strings.Repeat("a line of é\r\n", 2000)} {
		for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
			got, err := io.ReadAll(NewReader(iotest.OneByteReader(bytes.NewReader(inUTF16(content, order)))))
			if len(got) > 0 || !errors.Is(err, ErrBinary) {
				t.Errorf("%.20q in %s: got %.20q, %v", content, order, got, err)
			}
		}
	}
}

func TestTrimBOMChangesNothingElse(t *testing.T) {
	for value, want := range map[string]string{"": "", BOM: "", BOM + BOM + "\xe9\r\n": BOM + "\xe9\r\n", "\xff\xfe{\x00": "\xff\xfe{\x00"} {
		raw, got := []byte(value), []byte(nil)
		if allocs := testing.AllocsPerRun(10, func() { got = TrimBOM(raw) }); string(got) != want || TrimBOM(value) != want || allocs > 0 {
			t.Errorf("%q: got %q, with %v allocations", value, got, allocs)
		}
	}
}

func TestReaderLeavesUnknownBytesAlone(t *testing.T) {
	if got, err := io.ReadAll(NewReader(strings.NewReader("caf\xe9\r\n"))); string(got) != "caf\xe9\n" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestReaderPassesOnAnError(t *testing.T) {
	for _, size := range []int{0, 10, 5000} {
		r := io.MultiReader(strings.NewReader(strings.Repeat("x", size)), iotest.ErrReader(io.ErrClosedPipe))
		if _, err := io.ReadAll(NewReader(r)); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("after %d bytes: %v", size, err)
		}
	}
}

func TestReadFileRefusals(t *testing.T) {
	var packed bytes.Buffer
	require.NoError(t, gzip.NewWriter(&packed).Close())
	for name, c := range map[string]struct{ path, want string }{
		"folder":         {t.TempDir(), "is a folder"},
		"one byte over":  {save(t, bytes.Repeat([]byte("x"), 2049)), "larger than the limit of 2 KiB"},
		"gzip":           {save(t, packed.Bytes()), "binary"},
		"key store":      {save(t, []byte("\xfe\xed\xfe\xed\x00\x00\x00\x02\x00\x00\x00\x01")), "binary"},
		"DER":            {save(t, []byte("\x30\x82\x03\x21\x30\x82\x02\x09\xa0\x03\x02\x01\x02")), "binary"},
		"16-bit numbers": {save(t, []byte("\x01\x00\x02\x00\x03\x00\x04\x00")), "binary"},
		"UTF-32":         {save(t, []byte("\xff\xfe\x00\x00a\x00\x00\x00")), "save it as UTF-8"},
		"late NUL":       {save(t, append(bytes.Repeat([]byte("x"), 2000), 0)), "binary"},
	} {
		got, err := ReadFile(c.path, 2048)
		if got != "" || err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), c.path) {
			t.Errorf("%s: got %.20q, %v; want the path and %q", name, got, err, c.want)
		}
	}
}

func TestReadFileNamesAMissingFileOnce(t *testing.T) {
	_, err := ReadFile(filepath.Join(t.TempDir(), "absent.txt"), 1)
	if !errors.Is(err, fs.ErrNotExist) || strings.Count(err.Error(), "absent.txt") != 1 {
		t.Errorf("got %v", err)
	}
}

func TestReadFileWithTheLargestLimit(t *testing.T) {
	if got, err := ReadFile(save(t, []byte("a")), math.MaxInt64); got != "a" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}
