package source

import "context"

// Examiner is a source that can tell doctor whether a drain and a claim would
// be allowed. It is optional: without it, doctor says only whether it can
// connect, and see the topics and the group.
//
// The error of a failed connection may have an Examiner in its chain too, which
// then says at which step the connection fails.
type Examiner interface {
	// Examine changes nothing. The group may be empty, and so may the topics.
	Examine(ctx context.Context, group string, topics []string) []Check
}

// Check is one thing that doctor looked at. It holds no secret.
type Check struct {
	// Name says what was looked at, such as "TLS" or "Read on topic orders".
	Name   string `json:"name"`
	Result Result `json:"result"`
	// Detail is what was found, or why the check could not be made.
	Detail string `json:"detail"`
	// Fix is what to do about it, and Command a line for a shell that does it.
	Fix     string `json:"fix,omitempty"`
	Command string `json:"command,omitempty"`
}

// Result is how a [Check] came out.
type Result string

// The results of a check.
const (
	Passed Result = "passed"
	// Warning means that the work can go on, at a risk.
	Warning Result = "warning"
	// Failed means that a drain or a claim would fail, or could lose records.
	Failed Result = "failed"
	// Unchecked means that the check could not be made.
	Unchecked Result = "unchecked"
)
