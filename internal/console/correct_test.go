package console

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/test/storetest"
)

func TestWhichValuesCanBeEditedAndDownloaded(t *testing.T) {
	r := newRig(t, Access{})
	values := []string{"a\r\nb\r\n", "a\r\nb\n", "a\rb", "\xff<html>", strings.Repeat("x", maxEdited+1), "\x00\x00\x00\x00\x07\x04A1\x00"}
	records := storetest.Orders(0, 0, 7)
	for i, value := range values {
		records[i].Value = []byte(value)
	}
	records[6].Value = nil
	storetest.Kill(t, storetest.Pending(t, r.store, spillName, records...), "no", 0, 1, 2, 3, 4, 5, 6)
	for i, want := range []string{`"text":"a\r\nb\r\n","schema":false,"crlf":true`, "line ends", "line ends", "it is binary", "larger than 1 MiB", "--schema-registry", `"text":""`} {
		letter := api + "/dead-letters/" + records[i].ID().String()
		r.want(r.do(letter+"?editable=true", ""), 200, want)
		r.want(r.do(letter+"/value?corrected=true", ""), 409, "not been corrected")
		w := r.do(letter+"/value", "")
		if records[i].Value == nil {
			r.want(w, 409, "null")
			continue
		}
		h := w.Header()
		require.Equal(t, []string{values[i], "application/octet-stream", `attachment; filename="value.bin"`, "nosniff"},
			[]string{w.Body.String(), h.Get("Content-Type"), h.Get("Content-Disposition"), h.Get("X-Content-Type-Options")})
	}
}

func TestACorrectionIsCheckedFirst(t *testing.T) {
	r := newRig(t, Access{})
	sp := r.fill()
	const letter = api + "/dead-letters/orders:0:3"
	zeros := func(n int) string { return `"bytes":"` + base64.StdEncoding.EncodeToString(make([]byte, n)) + `"` }
	for fields, want := range map[string]string{
		`"by":""`: "either as text", `"text":"1","bytes":"MQ=="`: "either as text", `"text":" "`: "is empty", `"bytes":"?"`: "base64",
		`"text":"{"`: "cannot be read as the old one can", zeros(maxCorrected + 1): "larger than 8 MiB",
	} {
		r.want(r.do(letter+"/correct", `{"confirm":true,`+fields+`}`), 400, want)
	}
	r.want(r.do(letter+"/correct", strings.Repeat(" ", 2*maxCorrected+1)), 413)
	r.want(r.do(api+"/dead-letters/orders:0:9/correct", `{"confirm":true,"text":"1"}`), 409, "is pending")
	r.want(r.do(letter+"/correct", `{"confirm":true,"dry_run":true,"text":"1"}`), 200, `"corrected":1`)
	r.config.ReadOnly = true
	r.want(r.do(letter+"/correct", `{"confirm":true,"text":"1"}`), 403, "read_only")
	r.config.ReadOnly = false
	storetest.WantLedger(t, sp, storetest.Counts{spillway.Dead: 4, spillway.Pending: 6})

	r.want(r.do(letter+"/correct", `{"confirm":true,`+zeros(0)+`}`), 200, `"corrected":1`)
	r.want(r.do(letter+"/value?corrected=true", ""), 200)
	require.Equal(t, `{"n":3}`, r.do(letter+"/value", "").Body.String())
	r.want(r.do(api+"/events", ""), 200, "1 of them corrected", `"sha256":"e3b0c442`)
}

func TestKeysAndHeadersHideNothing(t *testing.T) {
	require.Equal(t, ` a\u00a0b\t `, inline([]byte(" a\u00a0b\t ")).Text)
	require.Equal(t, strings.Repeat("€", shownInline/3), inline([]byte(strings.Repeat("€", shownInline))).Text)
	require.Equal(t, `one line\n`, showHeader([]byte("one line\n")).Text)
	require.Equal(t, "Failure\n\tat a"+`\x1b`, showHeader([]byte("Failure\n\tat a\x1b")).Text)
}
