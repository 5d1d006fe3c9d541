package console

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/dlq"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
)

const (
	// maxEdited keeps a browser's text box usable. A larger value is replaced by a file, of maxCorrected at most.
	maxEdited    = 1 << 20
	maxCorrected = 8 << 20
)

// editable is a letter's present value for a text box, or why it cannot go in one.
type editable struct {
	// Text has the value's exact bytes, or with Schema, the JSON that stands for them.
	Text   *string `json:"text"`
	Schema bool    `json:"schema"`
	// CRLF means that every line of Text ends so. A text box makes those LF, and the page must put them back.
	CRLF   bool   `json:"crlf"`
	WhyNot string `json:"why_not,omitempty"`
	// MaxBytes is the largest new value.
	MaxBytes int `json:"max_bytes"`
}

func editableOf(ctx context.Context, d *dlq.Desk, l *dlq.Detail) *editable {
	ctx, cancel := context.WithTimeout(ctx, readTimeout/2)
	defer cancel()
	value, hasSchema, err := d.Correctable(ctx, l)
	e := &editable{Schema: hasSchema, MaxBytes: maxCorrected}
	crlf, cr, lf := bytes.Count(value, []byte("\r\n")), bytes.Count(value, []byte("\r")), bytes.Count(value, []byte("\n"))
	switch {
	case err != nil:
		e.WhyNot = text.Safe(err.Error())
	case !utf8.Valid(value) || bytes.IndexByte(value, 0) >= 0:
		e.WhyNot = "it is binary"
	case len(value) > maxEdited:
		e.WhyNot = "it is larger than " + text.Bytes(maxEdited)
	case cr > 0 && (cr != crlf || lf != crlf):
		e.WhyNot = "it has line ends that a text box would change"
	default:
		e.Text, e.CRLF = new(string(value)), crlf > 0
	}
	return e
}

// correctBody has a value in one of two ways, as a [dlq.Correction] does.
type correctBody struct {
	resolveBody
	Text  *string `json:"text"`
	Bytes []byte  `json:"bytes"`
}

// limit leaves room for base64, and for the escapes of text.
func (correctBody) limit() int64 { return 2 * maxCorrected }

// correct redrives one dead letter with a new value.
func (s *Server) correct(ctx context.Context, c call, b correctBody) (any, error) {
	id, err := spillway.ParseID(c.PathValue("id"))
	if err != nil {
		return nil, errkind.Usage("%v", err)
	}
	fix := dlq.Correction{Bytes: b.Bytes}
	if b.Text != nil {
		fix.Text = []byte(*b.Text)
	}
	switch size := len(fix.Text) + len(fix.Bytes); {
	case (b.Text == nil) == (b.Bytes == nil):
		return nil, errkind.Usage("nothing was changed: give the new value either as text, or in base64 as bytes")
	case b.Text != nil && strings.TrimSpace(*b.Text) == "":
		return nil, errkind.Usage("nothing was changed: the text is empty. If the value is to be so, give its exact bytes")
	case size > maxCorrected:
		return nil, errkind.Usage("nothing was changed: the new value is larger than %s. Give it to spillway dlq redrive, with --bytes-file", text.Bytes(maxCorrected))
	}
	answer, err := s.resolve(ctx, c, b.resolveBody, dlq.Selection{IDs: []spillway.ID{id}}, (*dlq.Desk).Redrive, dlq.Correct(fix))
	if failure, ok := errors.AsType[*spillway.Failure](err); ok && failure.Class == spillway.Rejected {
		return nil, errkind.Usage("%v", err)
	}
	return answer, err
}
