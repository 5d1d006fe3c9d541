// Package adapter holds what the sources and targets of several brokers do alike. It knows no broker.
package adapter

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/errkind"
	"github.com/spillway/spillway/internal/text"
	"github.com/spillway/spillway/source"
)

// Cannot says what failed, and at which address. It returns nil for nil.
func Cannot(action, address string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s at %s: %w", text.Safe(action), address, err)
}

// Unavailable returns an error that reads as the formatted text alone, and has [source.ErrUnavailable] in its chain.
func Unavailable(format string, args ...any) error {
	return errkind.Errorf(source.ErrUnavailable, format, args...)
}

// IsUnknownTopic reports whether the broker has no such topic.
func IsUnknownTopic(err error) bool { return errors.As(err, new(*source.UnknownTopicError)) }

// IsUntrusted reports whether the server's certificate was refused, which no retry cures.
func IsUntrusted(err error) bool { return errors.As(err, new(*tls.CertificateVerificationError)) }

// ClassOf returns the class of a target's error for which no record is to blame.
func ClassOf(err error) spillway.Class {
	if errors.Is(err, source.ErrUnavailable) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return spillway.Unavailable
	}
	return spillway.Misconfigured
}

// NoGroup is the error for a group that is not named, or that no topic has. topicKind and groupKind are
// the broker's words for the two. It suggests the known groups, or else gives the hint.
func NoGroup(topicKind, groupKind, group, address string, known []string, hint string) error {
	if len(known) > 0 {
		hint = "Give -g one of: " + text.Safe(text.List(slices.Compact(slices.Sorted(slices.Values(known))), 10))
	}
	if group == "" {
		return fmt.Errorf("a %s has a backlog only for a %s. %s", topicKind, groupKind, hint)
	}
	return fmt.Errorf("found no %s %s at %s. %s", groupKind, text.Safe(group), address, hint)
}
