// Package errkind makes errors that a caller can match with errors.Is, and that
// show a person only their own message.
package errkind

import (
	"fmt"

	"github.com/spillway/spillway"
)

// Errorf returns an error that reads as the formatted text alone, and has kind in its chain.
func Errorf(kind error, format string, args ...any) error {
	return &Error{kind, fmt.Sprintf(format, args...)}
}

// Usage returns an error of the kind [spillway.ErrUsage], with which a command exits 2. Nothing may have been changed.
func Usage(format string, args ...any) error { return Errorf(spillway.ErrUsage, format, args...) }

// Error is a message for a person, of a kind that a caller can match.
type Error struct {
	kind    error
	message string
}

func (e *Error) Error() string { return e.message }
func (e *Error) Unwrap() error { return e.kind }
